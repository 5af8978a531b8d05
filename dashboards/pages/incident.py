"""One failure or shared event: what it cost, and the lines that tell of it."""

from collections.abc import Sequence
from datetime import timedelta

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import SIGNALS
from gpuledger.dashboards.kit.markup import Card, answer, cards, cause_label, facts, heading, link, note
from gpuledger.dashboards.kit.parts import (
    NO_SIGNALS,
    around,
    attempts_table,
    evidence_table,
    outages_table,
    place,
    timeline,
)
from gpuledger.dashboards.kit.table import Column
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, family_name, minute, some_hosts
from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted
from gpuledger.queries.browse.failure import failure_id_at, failure_report
from gpuledger.queries.browse.fleet import observed_subjects, seen_share
from gpuledger.queries.reliability.warning_time import HORIZON
from gpuledger.queries.scope import Row, Scope


def _total(rows: Sequence[Row], name: str) -> float | None:
    return None if any(row[name] is None for row in rows) else sum(row[name] for row in rows)


def _linked_failure(view: View) -> str:
    """The id that the link gives, or that of the failure which it names by host and time."""
    if failure_id := view.get("failure"):
        return failure_id
    host, at = view.selected_host(), view.time("at")
    if at is None:
        raise Refusal(
            "This link names a host but not the time of its failure. Choose one from the incidents."
        )
    return str(view.snapshot.ask(failure_id_at, host["cluster"], host["host"], at))


def page(view: View) -> Blocks:
    failure = view.ask(failure_report, _linked_failure(view))
    first = failure.failures[0]
    hosts = sorted({row["host"] for row in failure.failures})
    subject = hosts[0] + " failed" if len(hosts) == 1 else f"{len(hosts):,} hosts failed together"
    yield answer(
        f"{subject} at {minute(first['started_at'], view.zone)}.",
        first["reason"] or "No reason was recorded.",
        ("All incidents", view.link("incidents")),
    )
    down, ended = _total(failure.outages, "down_gpu_hours"), _total(failure.attempts, "lost_gpu_hours")
    then = Scope(
        first["cluster"], since=first["started_at"], until=first["started_at"] + timedelta(seconds=1)
    )
    has_jobs = bool(failure.attempts) or "jobs" in view.snapshot.ask(observed_subjects, then)
    to_outages = view.here() + "#outages" if failure.outages else None
    to_attempts = view.here() + "#attempts" if failure.attempts else None
    is_open = any(row["ended_at"] is None for row in failure.outages)
    yield cards(
        Card(
            "GPU-hours lost",
            amount(
                None
                if down is None or ended is None or not (failure.outages or failure.attempts)
                else down + ended
            ),
            "Over the whole incident, also outside the chosen period.",
            to_outages or to_attempts,
        ),
        Card(
            "Host time down",
            format_duration(_total(failure.outages, "down_seconds")) if failure.outages else "none on record",
            f"{counted(len(failure.outages), 'outage')}{', not yet over' if is_open else ''}.",
            to_outages,
        ),
        Card(
            "Jobs ended",
            f"{len(failure.attempts):,}",
            f"They lost {amount(ended)} GPU-hours of work.",
            to_attempts,
        )
        if has_jobs
        else Card("Jobs ended", "unknown", "No jobs of that time are loaded."),
    )
    yield facts(
        {
            "Cause": cause_label(first["cause"]),
            "Family": family_name(first["family"]),
            "Hosts": link(hosts[0], view.host_link(first)) if len(hosts) == 1 else some_hosts(hosts, 400),
            "GPU": " ".join(filter(None, (first["pci"], first["gpu_uuid"]))),
            "Driver": first["driver_version"],
            "Recorded in": place((failure.events or failure.outages)[0])
            if failure.events or failure.outages
            else None,
        }
    )
    ends = [row["ended_at"] or view.data_span[1] for row in failure.outages if row["host"] == first["host"]]
    yield heading(f"Timeline of {first['host']}")
    since = first["started_at"]
    yield from timeline(
        view, around(view, first, since, max([since, *ends, *(row["occurred_at"] for row in failure.events)]))
    )
    if failure.attempts:
        yield heading("Jobs that it ended")
        yield attempts_table(view, failure.attempts)
    if failure.outages:
        yield heading("Outages")
        yield outages_table(view, failure.outages)
    if failure.events:
        yield heading("What was logged")
        columns: list[Column | str] = [Column("occurred_at", "Time"), "host", "signal", "repeats"]
        yield evidence_table("events", failure.events, columns, "")
    else:
        yield note(f"No log line or metric began this failure. {NO_SIGNALS}")
    yield from _before(view, first, failure.earlier_events)


def _before(view: View, first: Row, events: Sequence[Row]) -> Blocks:
    yield heading(
        "What was logged before it", "The 48 hours before, newest first. Only known kinds of line are kept."
    )
    days_before = Scope(first["cluster"], since=first["started_at"] - HORIZON, until=first["started_at"])
    empty = "Nothing."
    if not view.snapshot.ask(seen_share, days_before, SIGNALS.subjects, first["host"]):
        empty = "Unknown: no kernel log or GPU metric covers that time."
    columns: list[Column | str] = [
        Column("before_seconds", "How long before"),
        Column("host", target=view.host_link),
        "signal",
        Column("role", "Effect"),
        "repeats",
    ]
    yield evidence_table("earlier_events", events, columns, empty)
