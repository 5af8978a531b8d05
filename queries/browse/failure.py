"""One failure, or one shared event, with all that followed from it."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.models.errors import Refusal
from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.lost_work import JOBS, LOSS_COLUMNS
from gpuledger.queries.reliability.warning_time import HORIZON
from gpuledger.queries.scope import Row, Scope, as_it_was


@dataclass(frozen=True)
class FailureReport:
    # One for each host, the first to fail first.
    failures: list[Row]
    outages: list[Row]
    attempts: list[Row]
    events: list[Row]
    # What else its hosts logged in the warning horizon before each failed, newest first.
    earlier_events: list[Row]


def failure_id_at(ledger: Ledger, cluster: str, host: str, started_at: datetime) -> int:
    """The id of the host's failure, or of its shared event, that began at that time."""
    rows = ledger.rows(
        """
        select coalesce(shared_event_id, failure_id) as id from failures where cluster = $cluster
        group by all having bool_or(host = $host) and bool_or(started_at = $at)
        """,
        cluster=cluster,
        host=host,
        at=started_at,
    )
    if not rows:
        raise Refusal(f"No failure of {host} began at that time. Newer data may have dated it earlier.")
    return int(rows[0]["id"])


def failure_report(ledger: Ledger, scope: Scope, failure_id: str) -> FailureReport:
    """The failure with this id and, if it is part of a shared event, the rest of that event."""
    failures = ledger.rows(
        """
        from failures where coalesce(shared_event_id, failure_id) in (
            select coalesce(shared_event_id, failure_id) from failures
            where $id in (failure_id::varchar, shared_event_id::varchar)
        )
        order by started_at, host
        """,
        id=failure_id,
    )
    if not failures:
        raise Refusal(f"The ledger has no failure {failure_id}. A correction may have moved or removed it.")

    def rows(sql: str) -> list[Row]:
        return scope.rows(ledger, sql, ids=[row["failure_id"] for row in failures])

    own = "failure_id in (select unnest($ids))"
    return FailureReport(
        failures,
        outages=rows(
            f"""
            select cluster, host, started_at, ended_at,
                seconds_between(started_at, coalesce(ended_at, last_at)) as down_seconds,
                down_seconds * gpus / 3600 as down_gpu_hours, cause, reason, source, line
            from failure_outages join outages using (outage_id, cluster, host)
            join host_spans using (cluster, host) join clusters using (cluster)
            where {own} and {as_it_was("started_at")} order by down_seconds desc, host, started_at
            """
        ),
        attempts=rows(
            f"""
            select cluster, job_id, attempt, name, "user", gpus, ended_at, {LOSS_COLUMNS},
                cause, culprit_host, confidence, summary, job_submitted_at
            from failure_attempts join {JOBS} using (attempt_id, cluster)
            where {own} order by lost_gpu_hours desc, attempt_id
            """
        ),
        events=rows(
            f"""
            select occurred_at, host, event_name(kind, code) as signal, meaning, repeats, message,
                source, line
            from events where incident_id in (select incident_id from failures where {own})
            order by occurred_at, source, line, host, message limit {MOST_ROWS}
            """
        ),
        earlier_events=rows(
            f"""
            select cluster, host, occurred_at, seconds_between(occurred_at, failed_at) as before_seconds,
                event_name(kind, code) as signal, meaning, role, repeats, message, source, line
            from events
            join (
                select cluster, host, min(started_at) as failed_at, list(incident_id) as own_incidents
                from failures where {own} group by all
            ) using (cluster, host)
            where occurred_at between plus_seconds(failed_at, -{HORIZON.total_seconds()}) and failed_at
                and list_contains(own_incidents, incident_id) is not true
            order by before_seconds, host, source, line desc, message limit {MOST_ROWS}
            """
        ),
    )
