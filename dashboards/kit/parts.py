"""Tables and sentences that several pages share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import PurePath
from typing import Any, TypeVar

from markupsafe import Markup

from gpuledger.dashboards.charts.timelines import MOST_DRAWN, host_timeline
from gpuledger.dashboards.kit.blocks import Blocks, Chart
from gpuledger.dashboards.kit.coverage import FAILURES, JOBS, STATES
from gpuledger.dashboards.kit.markup import heading, joined, link, note, notice, raw, tabs
from gpuledger.dashboards.kit.table import LONGEST_CELL, Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, family_name
from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import Row
from gpuledger.queries.availability import clusters_without_inventory
from gpuledger.queries.browse.host import HostSpan, host_history
from gpuledger.queries.browse.lists import FAILURE_FILTERS, failure_rows
from gpuledger.queries.exclusions.freshness import is_any_fresh
from gpuledger.queries.reliability.costs import costliest_incidents
from gpuledger.queries.schedulers import HowToLoad, how_to_load

Found = TypeVar("Found")

NO_SIGNALS = (
    "Xids and other signals come from `gpuledger ingest kernel LOG_FOLDER` "
    "or `gpuledger ingest prometheus URL`."
)
SAMPLE = Column("is_too_few", "Sample", show=lambda is_few: "too few to tell" if is_few else "enough")


def to_load(view: View) -> HowToLoad:
    return view.snapshot.ask(how_to_load, view.fleet.cluster)


def no_states(view: View) -> str:
    return f"Nothing says when hosts were in or out of service in this period. {to_load(view).states}"


def no_jobs(view: View) -> str:
    return f"No job ended in this period. {to_load(view).jobs}"


def inventory_warnings(view: View) -> Blocks:
    for name in view.ask(clusters_without_inventory):
        yield notice(
            f"Cluster {name} has no inventory, so hosts that never failed are missing and availability is "
            "too low. Load one with `gpuledger ingest hosts FILE`.",
            "warn",
        )


def as_rows(records: Iterable[Any]) -> list[Row]:
    return [vars(record) for record in records]


def view_tabs(view: View, names: Mapping[str, str], current: str) -> Markup:
    first = next(iter(names))
    targets = {name: view.link(view.page, view=None if key == first else key) for key, name in names.items()}
    return tabs(targets, names[current])


def wherever_it_is(view: View, find: Callable[[View], Found]) -> tuple[View, Found]:
    """A job or host, and the view that has it: without the filter if it is in another cluster."""
    try:
        return view, find(view)
    except Refusal:
        if view.get("in") or not view.get("cluster"):
            raise
    wider = {name: value for name, value in view.parameters.items() if name not in ("cluster", "pool")}
    view = replace(view, parameters=wider)
    return view, find(view)


def filter_note(view: View, filters: Mapping[str, str | None]) -> Blocks:
    if chosen := [
        f"{name} {family_name(value) if name in ('family', 'signal') else value}"
        for name, value in filters.items()
        if value
    ]:
        everything = link("Show all", view.here(**dict.fromkeys(filters)), keeps_scroll=True)
        yield note(joined([f"Only {', '.join(chosen)}. ", everything]))


def place(row: Row) -> str:
    return ":".join(
        str(part) for part in (row["source"] and PurePath(row["source"]).name, row["line"]) if part
    )


def quoted(line: str | None, row: Row) -> Markup:
    text = raw(line[:LONGEST_CELL] + "…" * (len(line) > LONGEST_CELL)) if line else ""
    return Markup('{}<span class="place">{}</span>').format(text, place(row))


def evidence_table(key: str, rows: Sequence[Row], columns: Sequence[Column | str], empty: str) -> Table:
    """A table whose rows end in their raw line, with the file and line that it came from."""
    shown = [{**row, "raw_line": quoted(row["message"], row)} for row in rows]
    return Table(key, shown, [*columns, "raw_line"], empty, 15, plain_rows=rows)


def _assumed(row: Row) -> str | None:
    return f"{amount(row['lost_gpu_hours'])} (assumed)" if row["is_loss_assumed"] else None


def costliest(view: View, title: str, limit: int) -> Blocks:
    incidents = view.ask(costliest_incidents, limit)
    if not incidents and (failures := view.ask(failure_rows, dict.fromkeys(FAILURE_FILTERS))):
        yield heading("The latest failures", "No outage or failed job is on record to say what they cost.")
        yield failures_table(view, failures[:limit])
        return
    rows = [
        {**vars(each), "what": each.reason or f"No reason given ({family_name(each.family)})"}
        for each in incidents
    ]  # fmt: skip
    columns: list[Column | str] = [
        Column("what", "Incident", view.failure_link),
        Column("hosts", target=lambda row: view.host_link({**row, "host": row["hosts"][0]})
               if len(row["hosts"]) == 1 else view.failure_link(row)),
        Column("started_at", "Began"),
        "cause",
        Column("down_seconds", "Host time down"),
    ]  # fmt: skip
    if any(each.failed_attempts is not None for each in incidents):
        columns.append(Column("failed_attempts", "Jobs ended", blank="unknown"))
    if any(each.lost_gpu_hours for each in incidents):
        columns.append(Column("lost_gpu_hours", target=view.failure_link, describe=_assumed))
    empty = "" if rows else FAILURES.none(view, "failure of a host")
    yield heading(title, "Hosts down, and the work that their jobs lost, within this period.")
    yield Table("costliest", rows, columns, empty, 15)


def failures_table(view: View, rows: Sequence[Row]) -> Table:
    columns: list[Column | str] = [
        Column("started_at", "Began", view.failure_link),
        Column("host", target=view.host_link),
        "cause",
        "family",
        "reason",
        Column("shared_hosts", "Hosts hit together"),
    ]
    return Table("failures", rows, columns, "" if rows else FAILURES.none(view, "such failure"))


def attempts_link(view: View, **filters: str | None) -> str:
    return view.link("jobs", view="attempts", **filters) + "#tabs"


def attempts_table(view: View, rows: Sequence[Row], shown: int = 10) -> Table:
    columns: list[Column | str] = [
        Column("job_id", "Job", view.job_link),
        "name",
        "user",
        "gpus",
        "ended_at",
        "cause",
        Column("culprit_host", "Culprit", lambda row: view.host_link(row, "culprit_host")),
        Column("lost_gpu_hours", describe=_assumed),
    ]
    return Table("attempts", rows, columns, "" if rows else JOBS.none(view, "such attempt"), shown)


def outages_table(view: View, rows: Sequence[Row], shown: int = 10, host: Row | None = None) -> Table:
    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        "started_at",
        Column("ended_at", blank="still down"),
        Column("down_seconds", "Down for", show=format_duration),
        "cause",
        "reason",
    ]
    return Table("outages", rows, columns, "" if rows else STATES.none(view, "such outage", host), shown)


def stays_table(view: View, span: HostSpan) -> Table:
    columns: list[Column | str] = [
        Column("job_id", "Job", lambda row: view.job_link(row) if row["attempt"] else None),
        "name", "user", "gpus", "started_at", "ended_at", "state", "cause",
        Column("culprit_host", "Culprit", lambda row: view.host_link(row, "culprit_host")),
    ]  # fmt: skip
    rows = view.snapshot.ask(host_history, span).stays
    return Table("jobs", rows, columns, "" if rows else JOBS.none(view, "job", vars(span)), 15)


def around(view: View, host: Row, since: datetime, until: datetime) -> HostSpan:
    """The span with some room on either side, but not beyond the data."""
    margin = max((until - since) / 4, timedelta(seconds=30))
    return HostSpan(
        host["cluster"], host["host"], since - margin, max(until, min(until + margin, view.data_span[1]))
    )


def timeline(view: View, span: HostSpan, blocker: str | None = None) -> Blocks:
    history = view.snapshot.ask(host_history, span)
    yield Chart("timeline", host_timeline(view, span, history, blocker))
    if max(len(history.stays), len(history.events)) > MOST_DRAWN:
        yield note(
            f"Only {MOST_DRAWN} jobs and {MOST_DRAWN} events are drawn, failures first. Choose a "
            "shorter period."
        )


def judged_at(view: View) -> tuple[datetime, bool]:
    """The time that health and the list are as of, and whether that is now.

    Now, as on the command line. Where that would refuse stale data, the end of the data.
    """
    if view.scope.until:
        return view.scope.until, False
    last = view.data_span[1]
    just_after = last.replace(microsecond=0) + timedelta(seconds=1)
    now = max(view.now.replace(second=0, microsecond=0), min(just_after, view.now))
    is_fresh = view.snapshot.ask(is_any_fresh, now, view.settings.exclusion.max_age, view.fleet.cluster)
    return (now, True) if is_fresh else (last, False)
