"""How much warning do failures give, and what should be done about each open one?"""

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.markup import badge, heading, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, as_rows
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import family_name, minute, percent
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted
from gpuledger.queries.advice import advise
from gpuledger.queries.reliability.warning_time import warning_times


def section(view: View) -> Blocks:
    yield from _advice(view)
    yield from _warning_time(view)


def _advice(view: View) -> Blocks:
    advice = view.ask(advise, view.settings.advice)
    host = Column("host", target=view.host_link)
    yield heading("Open warnings: ticket, or drain now?", f"As of {minute(advice.as_of, view.zone)}.")
    columns: list[Column | str] = [
        host,
        Column("action", "Advice", show=lambda what: badge(what, "bad" if what == "drain now" else "plain")),
        Column("meaning", "Warning"),
        "drain_by",
        "why",
    ]
    if advice.are_warnings_known:
        yield Table("flags", as_rows(advice.flags), columns, "No open warning is on record.", 5)
    else:
        yield notice(f"Unknown: no log or metric covers the 48 hours before. {NO_SIGNALS}")
    if advice.moves:
        yield heading(
            "Does moving a job pay?", "What staying is expected to lose, against a checkpoint and a restart."
        )
        columns = [
            Column("job_id", "Job", view.job_link),
            host,
            Column("stay_seconds", "Staying", blank="unknown"),
            Column("move_seconds", "Moving"),
            Column("pays", blank="unknown"),
            "why",
        ]
        yield Table("moves", as_rows(advice.moves), columns, shown=5)
    if scattered := [each for each in advice.scatter if each.scattered_gpus]:
        yield heading("Scattered GPUs", "Free GPUs on partly used hosts, where no whole-host job fits.")
        columns = [
            "pool",
            "free_gpus",
            "scattered_gpus",
            "free_hosts",
            Column("hosts_if_packed", "More hosts if packed"),
        ]
        yield Table("scatter", as_rows(scattered), columns)


def _warning_time(view: View) -> Blocks:
    total, *families = view.ask(warning_times)
    if not total.failures and not total.alerts:
        yield heading("Warning time is unknown")
        yield notice(f"No failure or warning happened on a host that had logs or metrics. {NO_SIGNALS}")
        return
    lead = f", typically {format_duration(total.median_lead_seconds)} ahead" if total.warned else ""
    yield heading(
        f"{total.warned:,} of {counted(total.failures, 'failure')} gave a warning{lead}",
        "Counted host by host, where there were logs or metrics. A warning is right when its host "
        "fails within 48 hours.",
    )
    columns: list[Column | str] = [
        Column("group", "Family", show=family_name),
        Column("failures", target=lambda row: view.link("incidents", view="rates", family=row["group"])),
        Column("recall", "Warned of", show=percent),
        Column("median_lead_seconds", "Median warning time"),
        Column("alerts", "Warnings", lambda _: view.link("incidents", view="signals")),
        Column("precision", "Warnings that were right", show=percent),
        Column("is_too_few", "Sample", show=lambda is_few: "too few to tell" if is_few else "enough"),
    ]
    yield Table("warnings", as_rows(families), columns, shown=15)
