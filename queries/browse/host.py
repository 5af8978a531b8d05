"""What happened on one host."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row

POINTS_PER_LINE = 240
_OWN = "cluster = $cluster and host = $host"


@dataclass(frozen=True)
class HostSpan:
    cluster: str
    host: str
    since: datetime
    until: datetime

    def rows(self, ledger: Ledger, sql: str) -> list[Row]:
        return ledger.rows(sql, **vars(self))


@dataclass(frozen=True)
class HostHistory:
    # Cut to the span.
    states: list[Row]
    # Failed ones first, then the newest.
    stays: list[Row]
    # Fatal incidents and repairs first, then other incidents and boots, newest first.
    events: list[Row]


def host_history(ledger: Ledger, span: HostSpan) -> HostHistory:
    states = f"""
        select state, host_time.cause, reason, host_time.driver_version,
            greatest(host_time.started_at, $since) as started_at,
            least(host_time.ended_at, $until) as ended_at
        from (from host_time where {_OWN}) as host_time left join outages using (outage_id)
        where host_time.started_at < $until and host_time.ended_at > $since order by host_time.started_at
    """
    stays = f"""
        select stay.cluster, stay.job_id, attempt, jobs.name, stay."user", stay.gpus, stay.started_at,
            stay.ended_at, state, cause, culprit_host, job_submitted_at
        from (from placements where {_OWN}) as stay left join jobs using (attempt_id)
        where stay.started_at <= $until and coalesce(stay.ended_at, distant_future()) >= $since
        order by culprit_host is distinct from $host, cause is null, stay.started_at desc, stay.job_id
        limit {MOST_ROWS}
    """
    events = f"""
        from (
            select started_at as occurred_at, event_name(kind, code) || ': ' || meaning as what, role, cause
            from incidents where {_OWN}
            union all
            select booted_at, 'Booted', 'boot', null from reboots where {_OWN}
            union all
            select repaired_at, 'Repair (' || step || '): ' || note, 'repair', null from repairs where {_OWN}
        )
        where occurred_at between $since and $until
        order by role not in ('fatal', 'repair'), occurred_at desc limit {MOST_ROWS}
    """
    return HostHistory(*(span.rows(ledger, sql) for sql in (states, stays, events)))


def has_warnings(ledger: Ledger, span: HostSpan) -> bool:
    return bool(
        span.rows(
            ledger, f"select 1 from warnings where {_OWN} and occurred_at between $since and $until limit 1"
        )
    )


def host_telemetry(ledger: Ledger, span: HostSpan) -> list[Row]:
    """Each GPU's peak in each step of the span, so that thinning hides no spike."""
    return span.rows(
        ledger,
        f"""
        select metric, coalesce(gpu::varchar, gpu_uuid, 'unknown') as gpu, min(bucket_at) as bucket_at,
            max("max") as peak
        from telemetry where {_OWN} and bucket_at between plus_seconds($since, -3600) and $until
        group by 1, 2,
            floor(seconds_between($since, bucket_at) * {POINTS_PER_LINE}
                / greatest(1, seconds_between($since, $until)))
        order by 1, 2, 3
        """,
    )
