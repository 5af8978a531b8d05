"""Outage lists: `host,start,end,cause,reason`."""

from collections import Counter
from datetime import datetime
from typing import Any

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.spreadsheet.cells import Times, facts_by_host, flag_of, text_of
from gpuledger.ingest.sources.spreadsheet.layout import CLUSTER_NAMES, HOST_NAMES, Layout, fold
from gpuledger.ingest.sources.spreadsheet.rows import Row, find_header
from gpuledger.ingest.sources.spreadsheet.text import head_lines, read_table
from gpuledger.models.ledger.tables.common import NODE_RECORDS

LAYOUT = Layout(
    "an outage list",
    {
        "host": HOST_NAMES,
        "start": "start time, started, started at, start at, outage start, downtime start, down at, "
        "down since, down from, went down, failed at, failure time, begin, began, from, since, opened, "
        "opened at",
        "end": "end time, ended, ended at, end at, outage end, downtime end, up at, back up, restored, "
        "restored at, returned, returned at, recovered, recovered at, repaired, repaired at, fixed, "
        "fixed at, resolved, resolved at, finish, finished, stop, to, until, closed, closed at",
        "start_date": "date, day",
        "end_date": "",
        "cause": "root cause, category, failure type, fault type, outage type, type, class, kind",
        "reason": "description, summary, details, issue, problem, symptom, comment, comments, note, "
        "notes, message",
        "planned": "is planned, scheduled",
        "cluster": CLUSTER_NAMES,
    },
    required=[["host"], ["start", "start_date"], ["end", "end_date"]],
    lookalikes={("jobid", "state"): "sacct", ("jobid", "exitcode"): "sacct", ("timestart",): "slurm-events"},
)
_CAUSE_WORDS = {
    "hardware": "hw, gpu, memory, cpu, disk, network, nic, nvlink, infiniband, power, cooling, "
    "facilities, facility",
    "driver": "drivers, firmware, software, sw, system software, os, kernel",
    "scheduler": "scheduling, slurm, kubernetes, k8s, prolog",
    "user": "users, application, job",
    "unknown": "undetermined, unclear",
    "planned": "maintenance, maint, scheduled, planned maintenance, scheduled maintenance, planned downtime, "
    "planned outage, scheduled downtime",
    "unplanned": "unscheduled, unplanned maintenance, unplanned downtime, unplanned outage",
}
_CAUSES = {
    fold(word) + suffix: cause
    for cause, words in _CAUSE_WORDS.items()
    for word in (cause, *words.split(","))
    for suffix in ("", "failure", "fault", "error", "issue")
}
_STILL_OPEN = {"open", "ongoing", "stilldown", "tbd", "pending", "present"}


def recognises(file: InputFile) -> bool:
    header = find_header(head_lines(file), LAYOUT, {})
    has_columns = not LAYOUT.missing(header.places) or {"host", "start", "cause"} <= header.places.keys()
    return has_columns and not header.is_prose


def read(file: InputFile, landing: Landing) -> None:
    rows = read_table(file, LAYOUT, landing)
    times = Times(rows, ("start", "end", "start_date", "end_date"), landing)
    records = list(facts_by_host(rows, landing, lambda row: _record(row, times, landing.options.now)))
    landing.add(NODE_RECORDS, records)
    landing.unfinished_line = next((row.line for row in rows[-1:] if row.ends_in is not None), None)
    if any(_is_bare_date(row.cells.get("start") or row.cells.get("start_date", "")) for row in rows):
        landing.notice("A date without a time of day means 00:00, so an outage within one day has no length.")
    strange = Counter(text for row in rows if (text := text_of(row, "cause")) and fold(text) not in _CAUSES)
    if strange:
        landing.notice(
            f"These causes are not ours, so the reason rules decide: "
            f"{', '.join(repr(text[:40]) for text, _ in strange.most_common(5))}. "
            "Ours are hardware, driver, scheduler, user, unknown and planned."
        )


def _is_bare_date(text: str) -> bool:
    return ":" not in text and sum(map(text.count, "/.-")) == 2


def _record(row: Row, times: Times, now: datetime) -> dict[str, Any]:
    started_at = times.read(row, "start", "start_date")
    is_open = fold(row.cells.get("end") or row.cells.get("end_date", "")) in _STILL_OPEN
    ended_at = None if is_open else times.read(row, "end", "end_date", "start_date", not_before=started_at)
    if started_at is None:
        raise ValueError("the start is empty")
    if ended_at is not None and ended_at < started_at:
        raise ValueError("it ends before it starts")
    stated, reason = text_of(row, "cause"), text_of(row, "reason")
    cause = _CAUSES.get(fold(stated or ""))
    if stated and cause is None:
        reason = f"{stated}: {reason}" if reason else stated
    is_planned = flag_of(row, "planned")
    return {
        "origin": "list",
        "state": "down",
        "started_at": started_at,
        "ended_at": ended_at,
        "is_planned": cause == "planned" if is_planned is None and cause else is_planned,
        "cause": None if cause in ("planned", "unplanned") else cause,
        "reason": reason,
        "booked_at": now if (ended_at or started_at) > now else None,
        "is_unfinished": row.ends_in in ("end", "end_date", "cause", "planned") or None,
    }
