"""Where drain time goes."""

from dataclasses import dataclass
from datetime import datetime
from statistics import median

from gpuledger.models.stats.statistics import share
from gpuledger.models.stats.survival import SurvivalStep, percentile, survival_curve
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.lost_work import lost_seconds
from gpuledger.queries.scope import (
    COUNTED_HOSTS,
    EVERYTHING,
    UNTIL,
    Row,
    Scope,
    Split,
    as_it_was,
    by_group,
    group_of,
    in_period,
)

FEWEST_DRAINS = 10
PHASES = ("detect", "drain", "repair", "return")
WITH_BLOCKERS = """(
    select drain_phases.*, attempt as blocking_attempt, job_submitted_at as blocking_job_submitted_at,
        is_unlimited
    from drain_phases
    left join (select attempt_id, attempt, job_submitted_at, is_unlimited from jobs)
        on attempt_id = blocking_attempt_id
)"""
# A drain belongs to the period of its request. One that is still open also shows in every later period.
_DRAINS = f"""(
    select drain_phases.*, gpus, pool, model, rack,
        {in_period("coalesce(requested_at, drained_at)")} as is_in_period
    from {WITH_BLOCKERS} as drain_phases join host_spans using (cluster, host)
    where {COUNTED_HOSTS} and (is_in_period or (is_open and requested_at < {UNTIL}))
        and {as_it_was("coalesce(requested_at, drained_at)")}
)"""


@dataclass(frozen=True)
class Phase:
    phase: str
    drains: int
    median_seconds: float | None
    total_seconds: float | None


@dataclass(frozen=True)
class DrainTimes:
    group: str
    # Drains of busy hosts, the unfinished ones included.
    count: int
    open: int
    idle: int
    not_measurable: int
    p50_seconds: float | None
    p90_seconds: float | None
    p99_seconds: float | None
    intervals_seconds: dict[str, tuple[float | None, float | None]]
    # A percentile that was not reached is longer than this.
    longest_seconds: float | None
    stranded_gpu_hours: float | None
    phases: list[Phase]
    curve: list[SurvivalStep]
    coverage: float | None
    is_too_few: bool


@dataclass(frozen=True)
class Drain:
    cluster: str
    host: str
    requested_at: datetime
    drained_at: datetime | None
    returned_at: datetime | None
    is_open: bool
    # Until it drained, was called off, or the data ends.
    waited_seconds: float
    reason: str | None
    blocking_job_id: str | None
    blocking_user: str | None
    time_limit_seconds: int | None
    stranded_gpu_hours: float | None
    detect_seconds: float | None
    repair_seconds: float | None
    return_seconds: float | None
    blocking_pod: str | None
    blocking_attempt: int | None
    blocking_job_submitted_at: datetime | None
    # The blocking job is known to have no time limit.
    is_unlimited: bool | None


@dataclass(frozen=True)
class DeadlineEffect:
    deadline_seconds: float
    drains_cut_short: int
    saved_host_hours: float
    saved_stranded_gpu_hours: float | None
    # None when a drain that it would have cut short has no known job.
    killed_jobs: int | None
    # The work that they would have had to do again, and all that they had run.
    lost_gpu_hours: float | None
    killed_gpu_hours: float | None
    group: str = EVERYTHING


def drain_times(ledger: Ledger, scope: Scope) -> DrainTimes:
    return _summarise(EVERYTHING, scope.rows(ledger, f"from {_DRAINS}"))


def drain_times_by(ledger: Ledger, scope: Scope, by: Split) -> list[DrainTimes]:
    """The drain times of each group, longest first."""
    groups = by_group(scope.rows(ledger, f'select *, {group_of(by)} as "group" from {_DRAINS}'))
    return sorted(
        (_summarise(*group) for group in groups.items()), key=lambda each: -(each.longest_seconds or 0)
    )


def slowest_drains(ledger: Ledger, scope: Scope, limit: int = 20) -> list[Drain]:
    """The open drains, then the longest."""
    rows = scope.rows(
        ledger,
        f"""
        select {", ".join(Drain.__dataclass_fields__)} from {_DRAINS}
        where is_measurable and not is_idle
        order by is_open desc, waited_seconds desc, cluster, host, requested_at limit $limit
        """,
        limit=limit,
    )
    return [Drain(**row) for row in rows]


def _deadline_steps(by: Split | None) -> str:
    """SQL for the drains that outlast `$deadline`, what still ran then, and the jobs that it would kill."""
    return f"""
        with busy as (
            select * from {_DRAINS}
            where is_in_period and is_measurable and not is_idle and {group_of(by)} = $group
        ),
        late as (
            select row_number() over () as drain_id, *, plus_seconds(requested_at, $deadline) as deadline_at
            from busy where waited_seconds > $deadline
        ),
        running as (
            select drain_id, deadline_at, placement.cluster, placement.host, placement.job_id,
                placement."user", jobs.attempt_id, jobs.attempt, jobs.job_submitted_at, jobs.name,
                -- Only an attempt's last checkpoint is on record.
                if(saved_at <= deadline_at, seconds_between(saved_at, deadline_at), null) as unsaved_seconds,
                coalesce(jobs.gpus, placement.gpus) as job_gpus,
                coalesce(jobs.started_at, placement.started_at) as job_started_at,
                placement.gpus * overlap_seconds(deadline_at, waited_until, placement.started_at,
                    placement.ended_at) as gpu_seconds
            from late
            join placements as placement using (cluster, host)
            -- A pod's container may have restarted since the pod was placed.
            asof left join jobs on jobs.cluster = placement.cluster and jobs.job_id = placement.job_id
                and deadline_at >= jobs.started_at
            where placement.started_at <= deadline_at
                and coalesce(placement.ended_at, distant_future()) > deadline_at
        ),
        -- A job that holds several drains dies once, at the first deadline.
        killed as (
            select cluster, job_id, attempt, job_submitted_at, name, "user", host, job_gpus as gpus,
                deadline_at as killed_at, seconds_between(job_started_at, deadline_at) as run_seconds,
                job_gpus * run_seconds / 3600 as gpu_hours,
                job_gpus * {lost_seconds("run_seconds", "unsaved_seconds")} / 3600 as lost_gpu_hours
            from running
            qualify row_number() over (
                partition by cluster, job_id, attempt_id order by deadline_at, gpu_hours, host
            ) = 1
        )"""


def jobs_killed(ledger: Ledger, scope: Scope, deadline_seconds: float, limit: int) -> list[Row]:
    """The jobs that `deadline_effect` counts, costliest first."""
    return scope.rows(
        ledger,
        f"{_deadline_steps(None)} from killed "
        "order by lost_gpu_hours desc, gpu_hours desc, job_id, killed_at limit $limit",
        deadline=float(deadline_seconds),
        group=EVERYTHING,
        limit=limit,
    )


def deadline_effect(
    ledger: Ledger, scope: Scope, deadline_seconds: float, by: Split | None = None, group: str = EVERYTHING
) -> DeadlineEffect | None:
    """What a deadline on drains would have saved and cost.

    Had whatever still ran been killed that long after each request. None when no drain is measurable.
    """
    (row,) = scope.rows(
        ledger,
        f"""
        {_deadline_steps(by)}
        select
            (select count(*) from busy) as measurable,
            count(*) as drains,
            coalesce(sum(waited_seconds - $deadline), 0) / 3600 as host_hours,
            count(stranded_gpu_hours) = count(*) as are_gpus_known,
            count(blocking_job_id) = count(*) as are_jobs_known,
            coalesce(sum(gpus * (waited_seconds - $deadline)), 0) / 3600
                - (select coalesce(sum(gpu_seconds), 0) / 3600 from running) as stranded,
            (select count(*) from killed) as killed_jobs,
            (select if(count(gpu_hours) = count(*), coalesce(sum(gpu_hours), 0), null) from killed)
                as killed_gpu_hours,
            (select if(count(gpu_hours) = count(*), coalesce(sum(lost_gpu_hours), 0), null) from killed)
                as lost_gpu_hours
        from late
        """,
        deadline=float(deadline_seconds),
        group=group,
    )
    if not row["measurable"]:
        return None
    return DeadlineEffect(
        deadline_seconds=deadline_seconds,
        drains_cut_short=row["drains"],
        saved_host_hours=row["host_hours"],
        saved_stranded_gpu_hours=max(0.0, row["stranded"]) if row["are_gpus_known"] else None,
        killed_jobs=row["killed_jobs"] if row["are_jobs_known"] else None,
        lost_gpu_hours=row["lost_gpu_hours"] if row["are_jobs_known"] else None,
        killed_gpu_hours=row["killed_gpu_hours"] if row["are_jobs_known"] else None,
        group=group,
    )


def _summarise(group: str, everything: list[Row]) -> DrainTimes:
    rows = [row for row in everything if row["is_in_period"]]
    measurable = [row for row in rows if row["is_measurable"]]
    busy = [row for row in measurable if not row["is_idle"]]
    curve = survival_curve((row["waited_seconds"], row["drained_at"] is not None) for row in busy)
    percentiles = {f"p{each}": percentile(curve, each / 100) for each in (50, 90, 99)}
    stranded = [row["stranded_gpu_hours"] for row in busy if row["stranded_gpu_hours"] is not None]
    return DrainTimes(
        group=group,
        count=len(busy),
        open=sum(row["is_open"] for row in everything),
        idle=len(measurable) - len(busy),
        not_measurable=len(rows) - len(measurable),
        p50_seconds=percentiles["p50"].seconds,
        p90_seconds=percentiles["p90"].seconds,
        p99_seconds=percentiles["p99"].seconds,
        intervals_seconds={name: (each.low, each.high) for name, each in percentiles.items()},
        longest_seconds=max((row["waited_seconds"] for row in busy), default=None),
        stranded_gpu_hours=sum(stranded) if stranded else None,
        phases=[_phase(name, busy if name == "drain" else rows) for name in PHASES],
        curve=curve,
        coverage=share(len(measurable), len(rows)),
        is_too_few=len(busy) < FEWEST_DRAINS,
    )


def _phase(name: str, rows: list[Row]) -> Phase:
    lengths = [row[f"{name}_seconds"] for row in rows if row[f"{name}_seconds"] is not None]
    return Phase(name, len(lengths), median(lengths) if lengths else None, sum(lengths) if lengths else None)
