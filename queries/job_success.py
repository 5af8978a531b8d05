"""How often jobs start and finish, and what the failures cost.

While some failures have no known cause, job success is a range. The `platform_` figures count every one of
them as the platform's, and the `best_case_` figures count none.
"""

from dataclasses import dataclass, replace

from gpuledger.models.rules.catalog import CAUSES, PLATFORM_CAUSES
from gpuledger.models.stats.statistics import share, share_interval
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.lost_work import JOBS, LOSS_COLUMNS
from gpuledger.queries.scope import (
    EVERYTHING,
    GPU_ONLY,
    IN_FLEET,
    IN_TEAM,
    Row,
    Scope,
    Split,
    Team,
    as_it_was,
    by_group,
    group_of,
    in_period,
)

FEWEST_ATTEMPTS = 30
_LEAST_SEEN_SHARE = 0.9
# The attempts that ran only on hosts without a GPU. One that got no host may have wanted a GPU.
_WITHOUT_GPUS = f"""
    select attempt_id
    from (
        select attempt_id, cluster, unnest(hosts) as host, len(hosts) as host_count,
            coalesce(started_at, submitted_at) as began_at
        from jobs where coalesce(gpus, 0) = 0 and (ended_at is null or {in_period("ended_at")})
    )
    join (from host_spans where {GPU_ONLY} and gpus = 0) using (cluster, host)
    where {as_it_was("began_at")}
    group by attempt_id, host_count having count(*) = host_count
"""
# An attempt belongs to the period in which it ended. The test of the bare column lets DuckDB skip blocks.
ATTEMPTS = f"""(
    select * from {JOBS} anti join ({_WITHOUT_GPUS}) using (attempt_id)
    where {IN_FLEET} and {IN_TEAM} and {in_period("coalesce(ended_at, started_at, submitted_at)")}
        and (ended_at is null or {in_period("ended_at")})
)"""
SIZES = ("no GPU", "1", "2-8", "9-64", "65-511", "512+", "unknown")
SIZE = """case when gpus is null then 'unknown' when gpus = 0 then 'no GPU' when gpus = 1 then '1'
    when gpus <= 8 then '2-8' when gpus <= 64 then '9-64' when gpus < 512 then '65-511' else '512+' end"""


@dataclass(frozen=True)
class CauseTotal:
    cause: str
    attempts: int
    attempt_share: float | None
    lost_gpu_hours: float | None
    lost_share: float | None
    failed_gpu_hours: float | None


@dataclass(frozen=True)
class JobSuccess:
    group: str
    # Those that completed or failed. The rest, such as owners' cancels, are in `left_out`.
    attempts: int
    completed: int
    failed: int
    left_out: dict[str, int]
    success: float | None
    start_success: float | None
    completion_success: float | None
    # The same three with the users' own failures left out.
    platform_success: float | None
    platform_success_low: float | None
    platform_success_high: float | None
    platform_start_success: float | None
    platform_completion_success: float | None
    # And with those of unknown cause left out too.
    best_case_success: float | None
    best_case_success_low: float | None
    best_case_success_high: float | None
    best_case_start_success: float | None
    best_case_completion_success: float | None
    unknown_failures: int
    # Of those, the ones with a host that had neither logs nor metrics.
    unknown_failures_without_logs: int
    gpu_hours: float | None
    # The whole run time of failed attempts; the work to do again; and how much of that is assumed.
    failed_gpu_hours: float | None
    lost_gpu_hours: float | None
    assumed_lost_gpu_hours: float | None
    # Attempts whose GPU count is unknown, and which the GPU-hours therefore omit.
    attempts_without_gpu_count: int
    completed_with_failed_step: int
    causes: list[CauseTotal]
    # Failed attempts whose every host had logs or metrics.
    coverage: float | None
    is_too_few: bool
    # What the platform is known to have cost, and the most that it can have, with the unknown causes.
    platform_failures: int
    platform_lost_gpu_hours: float | None
    platform_lost_gpu_hours_high: float | None


def job_success(ledger: Ledger, scope: Scope) -> JobSuccess:
    return _summarise(EVERYTHING, _counts(ledger, scope, group_of(None))[EVERYTHING])


def job_success_by(ledger: Ledger, scope: Scope, by: Split | Team) -> list[JobSuccess]:
    """The job success of each group, worst first."""
    results = [_summarise(*group) for group in _counts(ledger, scope, group_of(by)).items()]
    return sorted(
        results, key=lambda each: (each.platform_success is None, each.platform_success or 0, each.group)
    )


def job_success_by_size(ledger: Ledger, scope: Scope) -> list[JobSuccess]:
    counts = _counts(ledger, scope, SIZE)
    return [_summarise(size, counts[size]) for size in SIZES if size in counts]


def are_launches_seen(ledger: Ledger, scope: Scope) -> bool:
    """Whether most attempts had a source that tells a failed launch from a cancel or a program's error.

    Kubernetes does, and so does whatever covers Slurm's drains, since a failed prolog drains its host.
    """
    (row,) = scope.rows(
        ledger,
        f"""
        select avg((scheduler = 'k8s' or coalesce(began_at <= seen.ended_at, false))::int) as seen_share
        from (
            select cluster, scheduler, coalesce(started_at, submitted_at) as began_at from {ATTEMPTS}
            where outcome in ('completed', 'failed')
        ) as attempt
        asof left join (from coverage where subject = 'drains' and host is null) as seen
            on seen.cluster = attempt.cluster and began_at >= seen.started_at
        """,
    )
    return bool((row["seen_share"] or 0) >= _LEAST_SEEN_SHARE)


def without_start_rates(jobs: JobSuccess) -> JobSuccess:
    """The figures that hold where launches are not seen."""
    return replace(
        jobs,
        start_success=None,
        completion_success=None,
        platform_start_success=None,
        platform_completion_success=None,
        best_case_start_success=None,
        best_case_completion_success=None,
    )


def failed_attempts(ledger: Ledger, scope: Scope, limit: int) -> list[Row]:
    """The failed attempts, costliest first."""
    return scope.rows(
        ledger,
        f"""
        select cluster, job_id, attempt, name, "user", gpus, ended_at, {LOSS_COLUMNS},
            cause, culprit_host, rule, confidence
        from {ATTEMPTS}
        where outcome = 'failed'
        order by lost_gpu_hours desc, attempt_id limit $limit
        """,
        limit=limit,
    )


def _counts(ledger: Ledger, scope: Scope, group: str) -> dict[str, list[Row]]:
    return by_group(
        scope.rows(
            ledger,
            f"""
            select {group} as "group", outcome, cause, is_start_failure, count(*) as attempts,
                sum(gpu_hours) as gpu_hours, sum(lost_gpu_hours) as lost,
                sum(lost_gpu_hours * is_loss_assumed::int) as assumed,
                count(*) filter (gpus is null and started_at is not null) as uncounted,
                count(*) filter (has_failed_step) as masked, count(*) filter (is_watched) as watched
            from {ATTEMPTS}
            group by all
            """,
        )
    )


def _summarise(group: str, rows: list[Row]) -> JobSuccess:
    successes = [row for row in rows if row["outcome"] == "completed"]
    failures = [row for row in rows if row["outcome"] == "failed"]
    ours = [row for row in failures if row["cause"] in PLATFORM_CAUSES]
    unknown = [row for row in failures if row["cause"] == "unknown"]
    completed, failed, lost = _total(successes), _total(failures), _gpu_hours(failures, "lost")
    success, start_success, completion_success = _rates(completed, failures)
    platform, platform_start, platform_completion = _rates(completed, ours + unknown)
    low, high = share_interval(completed, completed + _total(ours + unknown))
    best, best_start, best_completion = _rates(completed, ours)
    best_low, best_high = share_interval(completed, completed + _total(ours))
    causes = []
    for cause, own in ((cause, [row for row in failures if row["cause"] == cause]) for cause in CAUSES):
        hours = _gpu_hours(own, "lost")
        lost_share = None if hours is None else share(hours, lost or 0)
        causes.append(
            CauseTotal(cause, _total(own), share(_total(own), failed), hours, lost_share, _gpu_hours(own))
        )
    others = by_group((row for row in rows if row["outcome"] not in ("completed", "failed")), "outcome")
    return JobSuccess(
        group=group,
        attempts=completed + failed,
        completed=completed,
        failed=failed,
        left_out={outcome: _total(own) for outcome, own in sorted(others.items())},
        success=success,
        start_success=start_success,
        completion_success=completion_success,
        platform_success=platform,
        platform_success_low=low,
        platform_success_high=high,
        platform_start_success=platform_start,
        platform_completion_success=platform_completion,
        best_case_success=best,
        best_case_success_low=best_low,
        best_case_success_high=best_high,
        best_case_start_success=best_start,
        best_case_completion_success=best_completion,
        unknown_failures=_total(unknown),
        unknown_failures_without_logs=_total(unknown) - _total(unknown, "watched"),
        gpu_hours=_gpu_hours(successes + failures) if completed + failed else None,
        failed_gpu_hours=_gpu_hours(failures) if completed + failed else None,
        lost_gpu_hours=lost if completed + failed else None,
        assumed_lost_gpu_hours=_gpu_hours(failures, "assumed") if completed + failed else None,
        attempts_without_gpu_count=_total(successes + failures, "uncounted"),
        completed_with_failed_step=_total(successes, "masked"),
        causes=causes if completed + failed else [],
        coverage=share(_total(failures, "watched"), failed),
        is_too_few=completed + failed < FEWEST_ATTEMPTS,
        platform_failures=_total(ours),
        platform_lost_gpu_hours=_lost_to(causes, *PLATFORM_CAUSES) if completed + failed else None,
        platform_lost_gpu_hours_high=_lost_to(causes, *PLATFORM_CAUSES, "unknown")
        if completed + failed
        else None,
    )


def _lost_to(causes: list[CauseTotal], *names: str) -> float | None:
    hours = [each.lost_gpu_hours for each in causes if each.cause in names]
    return None if None in hours else sum(filter(None, hours), 0.0)


def _rates(completed: int, failures: list[Row]) -> tuple[float | None, float | None, float | None]:
    """Success overall, which is the product of success in starting and in completing once started."""
    attempts = completed + _total(failures)
    started = attempts - _total([row for row in failures if row["is_start_failure"]])
    return share(completed, attempts), share(started, attempts), share(completed, started)


def _total(rows: list[Row], column: str = "attempts") -> int:
    return sum(int(row[column]) for row in rows)


def _gpu_hours(rows: list[Row], column: str = "gpu_hours") -> float | None:
    known = [row[column] for row in rows if row[column] is not None]
    return None if _total(rows, "uncounted") and not known else float(sum(known))
