"""One failure, or one shared event, with all that followed from it."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.models.errors import Refusal
from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row


@dataclass(frozen=True)
class FailureStory:
    # One for each host, the first to fail first.
    failures: list[Row]
    outages: list[Row]
    attempts: list[Row]
    events: list[Row]


def failure_story(ledger: Ledger, cluster: str, host: str, started_at: datetime) -> FailureStory:
    """Found by host and time, since ids change whenever the ledger is derived again."""
    failures = ledger.rows(
        """
        from failures where cluster = $cluster
        window together as (partition by coalesce(shared_event_id, failure_id))
        qualify bool_or(host = $host) over together and bool_or(started_at = $at) over together
        order by failure_id
        """,
        cluster=cluster,
        host=host,
        at=started_at,
    )
    if not failures:
        raise Refusal(f"No failure of {host} began at that time. Newer data may have dated it earlier.")

    def rows(sql: str) -> list[Row]:
        return ledger.rows(sql, ids=[row["failure_id"] for row in failures])

    own = "failure_id in (select unnest($ids))"
    return FailureStory(
        failures,
        outages=rows(
            f"""
            select cluster, host, started_at, ended_at,
                seconds_between(started_at, coalesce(ended_at, last_at)) as down_seconds,
                down_seconds * gpus / 3600 as down_gpu_hours, cause, reason, source, line
            from failure_outages join outages using (outage_id)
            join hosts using (cluster, host) join clusters using (cluster)
            where {own} order by down_seconds desc, outage_id
            """
        ),
        attempts=rows(
            f"""
            select cluster, job_id, attempt, name, "user", gpus, ended_at, gpu_hours as lost_gpu_hours,
                cause, culprit_host, confidence, summary
            from failure_attempts join jobs using (attempt_id) where {own} order by gpu_hours desc, attempt_id
            """
        ),
        events=rows(
            f"""
            select occurred_at, host, event_name(kind, code) as signal, meaning, repeats, message,
                source, line
            from events where incident_id in (select incident_id from failures where {own})
            order by occurred_at, source, line, event_id limit {MOST_ROWS}
            """
        ),
    )
