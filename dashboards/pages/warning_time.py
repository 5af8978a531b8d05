"""How much warning do failures give, and what should be done about each open one?"""

from collections.abc import Callable
from datetime import UTC, datetime

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import SIGNALS
from gpuledger.dashboards.kit.markup import badge, heading, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, as_rows, filter_note
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import family_name, minute, percent, with_family_names
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import Row, counted
from gpuledger.queries.advice import advise
from gpuledger.queries.reliability.warning_time import HORIZON, rows_behind, warning_times


def section(view: View) -> Blocks:
    yield from _advice(view)
    yield from _warning_time(view)


def _advice(view: View) -> Blocks:
    advice = view.ask(advise, view.settings.advice)
    host, why = Column("host", target=view.host_link), Column("why", show=with_family_names)
    yield heading(
        "Open warnings: ticket, or drain now?",
        f"As of {minute(advice.as_of, view.zone)}. Advice counts the warnings of all time.",
    )
    columns: list[Column | str] = [
        host,
        Column("action", "Advice", show=lambda what: badge(what, "bad" if what == "drain now" else "plain")),
        Column("meaning", "Warning"),
        Column("flagged_at", "Since"),
        Column("drain_by", describe=lambda row: "at once" if row["drain_by"] <= advice.as_of else None),
        why,
    ]
    if advice.are_warnings_known:
        # A drain that takes longer than the warning gives is due when the warning comes, and no sooner.
        flags = [
            {**vars(each), "drain_by": each.drain_by and max(each.drain_by, each.flagged_at)}
            for each in advice.flags
        ]
        yield Table("flags", flags, columns, SIGNALS.none(view, "open warning"), 5)
    else:
        yield notice(f"Unknown: no log or metric covers the 48 hours before. {NO_SIGNALS}")
    if advice.moves:
        yield heading(
            "Does moving a job pay?", "What staying is expected to lose, against a checkpoint and a restart."
        )
        columns = [
            Column("job_id", "Job", lambda row: view.job_link({**row, "attempt": "last"})),
            host,
            Column("stay_seconds", "Staying", blank="unknown"),
            Column("move_seconds", "Moving"),
            Column("pays", blank="unknown"),
            why,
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
        "Counted host by host, where there were logs or metrics. A first warning is right when its host "
        "fails within 48 hours; further ones in that time do not count.",
    )

    def opening(table: str) -> Callable[[Row], str]:
        return lambda row: view.link("incidents", view="warnings", family=row["group"]) + f"#{table}"

    columns: list[Column | str] = [
        Column("group", "Family", show=family_name),
        Column("failures", target=opening("watched_failures")),
        Column("recall", "Warned of", show=percent),
        Column("median_lead_seconds", "Median warning time"),
        Column("alerts", "First warnings", opening("first_warnings")),
        Column("precision", "Of those, right", show=percent),
        Column("is_too_few", "Sample", show=lambda is_few: "too few to tell" if is_few else "enough"),
    ]
    yield Table("warnings", as_rows(families), columns, shown=15)
    if family := view.get("family"):
        yield from _one_family(view, family)


def _one_family(view: View, family: str) -> Blocks:
    failures, alerts = ([row for row in rows if row["group"] == family] for rows in view.ask(rows_behind))
    host = Column("host", target=view.host_link)
    yield from filter_note(view, {"family": family})
    yield heading("Failures, and how early they were warned of")
    columns: list[Column | str] = [
        Column("started_at", "Began", view.failure_link),
        host,
        "reason",
        Column("lead_seconds", "Warning time", blank="no warning"),
    ]
    yield Table("watched_failures", sorted(failures, key=lambda row: row["started_at"])[::-1], columns)
    yield heading("First warnings, and what followed", "Those of the last 48 hours cannot be judged yet.")
    rows = [
        {
            **{name: row[name] for name in ("cluster", "host", "meaning")},
            "warned_at": datetime.fromtimestamp(row["at"], UTC),
            "lead_seconds": lead
            if (lead := row["lead_seconds"]) and lead <= HORIZON.total_seconds()
            else None,
        }
        for row in reversed(alerts)
    ]
    columns = [
        "warned_at",
        host,
        Column("meaning", "Warning"),
        Column("lead_seconds", "Failed after", blank="did not"),
    ]
    yield Table("first_warnings", rows, columns)
