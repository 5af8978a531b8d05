"""What each failure cost. A shared event, such as a rack outage, is one row."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.queries.job_success import ATTEMPTS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import HOST_TIME, Scope


@dataclass(frozen=True)
class CostlyIncident:
    # Of a shared event, its first failure.
    failure_id: int
    cluster: str
    hosts: list[str]
    started_at: datetime
    cause: str
    family: str
    reason: str | None
    down_seconds: float
    down_gpu_hours: float | None
    # None where no source covers the jobs of that time.
    failed_attempts: int | None
    job_ids: list[str]
    # The work that they lost.
    job_gpu_hours: float | None
    lost_gpu_hours: float | None
    is_loss_assumed: bool


def costliest_incidents(ledger: Ledger, scope: Scope, limit: int = 5) -> list[CostlyIncident]:
    """The incidents that lost most GPU-hours inside the period, in hosts down and work lost."""
    rows = scope.rows(
        ledger,
        f"""
        with costs as (
            select failure_id, seconds, seconds * gpus / 3600 as down_gpu_hours
            from {HOST_TIME} join failure_outages using (outage_id, cluster, host)
            union all by name
            select failure_id, job_id, lost_gpu_hours as gpu_hours, is_loss_assumed
            from {ATTEMPTS} join failure_attempts using (attempt_id)
        ),
        totals as (
            select
                coalesce(shared_event_id, failure_id) as failure_id,
                list_sort(list(distinct host)) as hosts,
                coalesce(sum(seconds), 0) as down_seconds,
                if(count(down_gpu_hours) = count(seconds), coalesce(sum(down_gpu_hours), 0), null)
                    as down_gpu_hours,
                count(job_id) as failed_attempts,
                coalesce(list(job_id order by gpu_hours desc, job_id) filter (job_id is not null), [])
                    as job_ids,
                if(count(gpu_hours) = count(job_id), coalesce(sum(gpu_hours), 0), null) as job_gpu_hours,
                coalesce(bool_or(is_loss_assumed), false) as is_loss_assumed
            from costs join failures using (failure_id)
            group by all
        )
        select
            incident.* exclude (are_jobs_known) replace (
                if(are_jobs_known, failed_attempts, null) as failed_attempts,
                if(are_jobs_known, job_gpu_hours, null) as job_gpu_hours
            ),
            down_gpu_hours + incident.job_gpu_hours as lost_gpu_hours
        from (
            select totals.*, cluster, started_at, cause, family, reason, failed_attempts > 0 or exists (
                from coverage where subject = 'jobs' and coverage.cluster = failures.cluster
                    and failures.started_at between coverage.started_at and coverage.ended_at
            ) as are_jobs_known
            from totals join failures using (failure_id)
        ) as incident
        -- Where GPU counts are unknown, a host ranks as one GPU.
        order by coalesce(down_gpu_hours, down_seconds / 3600) + coalesce(incident.job_gpu_hours, 0) desc,
            cluster, started_at, hosts
        limit $limit
        """,
        limit=limit,
    )
    return [CostlyIncident(**row) for row in rows]
