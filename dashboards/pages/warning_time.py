"""How much warning do failures give, and what should be done about each open one?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import SIGNALS
from gpuledger.dashboards.kit.markup import badge, heading, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, SAMPLE, as_rows, filter_note
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import family_name, minute, percent, with_family_names
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import Row, counted
from gpuledger.queries.advice import Flag, advise, open_flags
from gpuledger.queries.browse.host import HostSpan, has_warnings
from gpuledger.queries.reliability.warning_time import HORIZON, rows_behind, warning_times
from gpuledger.queries.scope import Scope

_STAGES = {"ticket": "A ticket", "page": "Paging", "drain": "Due for a drain"}


def section(view: View) -> Blocks:
    yield from _advice(view)
    yield from _warning_time(view)


def of_host(view: View, span: HostSpan) -> Blocks:
    """A host's open warnings, if it has any."""
    # Judging one takes the record of the whole cluster, so a host without any is spared that.
    recent = replace(span, since=span.until - HORIZON)
    if view.snapshot.ask(has_warnings, recent):
        scope = Scope(span.cluster)
        flags = view.snapshot.ask(open_flags, scope, view.settings.advice, span.until)
        if own := [each for each in flags if each.host == span.host and not each.is_fault]:
            yield heading("Open warnings", f"As of {minute(span.until, view.zone)}.")
            yield _flags_table(view, own, span.until)


def _flags_table(view: View, flags: Sequence[Flag], now: datetime) -> Table:
    def stage(row: Row) -> str:
        """How far it has escalated, and what follows if nobody acts."""
        if row["action"] == "already draining":
            return "–"
        coming = [
            f"{verb} at {minute(row[name], view.zone)}"
            for verb, name in (("pages", "page_at"), ("listed for a drain", "drain_at"))
            if row[name] and row[name] > now
        ]
        return f"{_STAGES[row['stage']]}{'; ' * bool(coming)}{', '.join(coming)}"

    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        Column("action", "Advice", show=lambda what: badge(what, "bad" if what == "drain now" else "plain")),
        Column("meaning", "Warning"),
        Column("flagged_at", "Since"),
        Column("drain_by", describe=lambda row: "at once" if row["drain_by"] <= now else None),
        Column("stage", "Escalation", describe=stage),
        Column("why", show=with_family_names),
    ]
    rows = [vars(each) for each in flags]
    return Table("flags", rows, columns, "" if rows else SIGNALS.none(view, "open warning"))


def _advice(view: View) -> Blocks:
    advice = view.ask(advise, view.settings.advice)
    host, why = Column("host", target=view.host_link), Column("why", show=with_family_names)
    yield heading(
        "Open warnings: ticket, or drain now?",
        f"As of {minute(advice.as_of, view.zone)}. Advice counts the warnings of all time.",
    )
    if advice.are_warnings_known:
        yield _flags_table(view, advice.flags, advice.as_of)
    else:
        yield notice(f"Unknown: no log or metric covers the 48 hours before. {NO_SIGNALS}")
    if advice.moves:
        yield heading(
            "Does moving a job pay?", "What staying is expected to lose, against a checkpoint and a restart."
        )
        columns: list[Column | str] = [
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
        SAMPLE,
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
