"""Each objective against its target, with its error budget."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from typing import Literal, cast

from gpuledger.models.rules.catalog import EXCLUDED
from gpuledger.models.settings.slo import Objectives
from gpuledger.models.stats.statistics import TOO_FEW, share
from gpuledger.models.text.tabular import format_share
from gpuledger.models.text.windows import Window
from gpuledger.queries.availability import Availability, availability_by
from gpuledger.queries.browse.fleet import seen_share, subjects_by_cluster
from gpuledger.queries.job_notes import unknown_cause_advice
from gpuledger.queries.job_success import JobSuccess, job_success, job_success_by
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.schedulers import HowToLoad, how_to_load
from gpuledger.queries.scope import TEAMS, Scope, Split, Team, cluster_spans, data_span

Objective = Literal["availability", "job_success"]
# Below this, the unseen time could hide too much to call the objective met.
LEAST_COVERAGE = 0.9
RECENT = timedelta(hours=24)
# Landing exactly on the target meets it, whatever floating point makes of 1 - target.
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class SloStatus:
    """One objective over one window.

    The plain figures count failed attempts of unknown cause as the platform's, and the `best_case_` ones
    leave them out. A host that is down is down whatever the cause, so for availability the two are equal.
    """

    objective: Objective
    group: str
    window: str
    since: datetime
    until: datetime
    target: float
    value: float | None
    previous_value: float | None
    status: str  # met, missed, unknown or "too few to tell"
    # Why a measured objective's status is unknown, and what to load; or why a met one is unconfirmed.
    reason: str | None
    unit: str  # of the sample, the budget and what was spent
    sample_size: float
    coverage: float | None
    budget: float | None
    spent: float | None
    spent_by_cause: dict[str, float]
    budget_left_share: float | None
    # 1 spends exactly the budget.
    burn_rate: float | None
    burn_rate_24h: float | None
    best_case_value: float | None
    best_case_previous_value: float | None
    best_case_sample_size: float
    best_case_budget: float | None
    best_case_spent: float | None
    best_case_budget_left_share: float | None
    best_case_burn_rate: float | None
    best_case_burn_rate_24h: float | None
    # What the burn alert goes by: the best case, without the time that our own exclusions cost.
    alert_spent_24h: float | None
    alert_burn_rate_24h: float | None
    alert_budget_left_share: float | None

    @property
    def is_range(self) -> bool:
        return self.best_case_sample_size != self.sample_size

    @property
    def verdict(self) -> str:
        """The status, or `unconfirmed` for a `met` that missing data could have made."""
        return "unconfirmed" if self.status == "met" and self.reason else self.status

    @property
    def can_judge_best_case(self) -> bool:
        """Whether there is enough data to act on the `best_case_` figures."""
        if self.objective == "availability":
            return self.status != "unknown"
        return not _is_too_few(self.best_case_sample_size, self.best_case_spent or 0, self.target)


@dataclass(frozen=True)
class _Measure:
    size: float = 0
    bad_by_cause: dict[str, float] | None = None
    coverage: float | None = None
    unseen: float = 0
    jobs: JobSuccess | None = None

    @property
    def best_case(self) -> "_Measure":
        if self.jobs is None:
            return self
        known = (self.bad_by_cause or {}) | {"unknown": 0.0}
        return replace(self, size=self.jobs.completed + sum(known.values()), bad_by_cause=known)

    @property
    def for_alerts(self) -> "_Measure":
        best = self.best_case
        return replace(best, bad_by_cause=(best.bad_by_cause or {}) | {EXCLUDED: 0.0})

    @property
    def bad(self) -> float:
        return sum((self.bad_by_cause or {}).values())

    @property
    def value(self) -> float | None:
        return share(self.size - self.bad, self.size)

    @property
    def spent(self) -> float | None:
        return self.bad if self.size else None

    def budget(self, target: float) -> float | None:
        return self.size * (1 - target) if self.size else None

    def budget_left_share(self, target: float) -> float | None:
        rate = self.burn_rate(target)
        return None if rate is None else 1 - rate

    def burn_rate(self, target: float) -> float | None:
        return share(self.bad, self.size * (1 - target))


def slo_status(
    ledger: Ledger, scope: Scope, objectives: Objectives, window: Window, by: Split | Team | None = None
) -> list[SloStatus]:
    """Each objective's status over the window, which takes the place of the scope's period.

    Hosts are shared, so a team has only job success.
    """
    now, before, lately = (
        _measure(ledger, replace(scope, since=since, until=until), by)
        for since, until in (
            (window.since, window.until),
            (window.previous_since, window.since),
            (window.until - RECENT, window.until),
        )
    )
    statuses, to_load = [], how_to_load(ledger, scope.cluster)
    doubt = cache(lambda: _doubt_of_jobs(ledger, replace(scope, since=window.since, until=window.until)))
    for (objective, group), measure in now.items():
        target = getattr(objectives, objective)
        previous, recent = (each.get((objective, group), _Measure()) for each in (before, lately))
        best, status = measure.best_case, _status(objective, measure, target)
        reason = _why_unknown(measure, target, to_load) if status == "unknown" and measure.size else None
        statuses.append(
            SloStatus(
                objective=objective,
                group=group,
                window=window.name,
                since=window.since,
                until=window.until,
                target=target,
                value=measure.value,
                previous_value=previous.value,
                status=status,
                reason=doubt() if (objective, status) == ("job_success", "met") else reason,
                unit="host-seconds" if objective == "availability" else "attempts",
                sample_size=measure.size,
                coverage=measure.coverage,
                budget=measure.budget(target),
                spent=measure.spent,
                spent_by_cause=(measure.bad_by_cause or {}) if measure.size else {},
                budget_left_share=measure.budget_left_share(target),
                burn_rate=measure.burn_rate(target),
                burn_rate_24h=recent.burn_rate(target),
                best_case_value=best.value,
                best_case_previous_value=previous.best_case.value,
                best_case_sample_size=best.size,
                best_case_budget=best.budget(target),
                best_case_spent=best.spent,
                best_case_budget_left_share=best.budget_left_share(target),
                best_case_burn_rate=best.burn_rate(target),
                best_case_burn_rate_24h=recent.best_case.burn_rate(target),
                alert_spent_24h=recent.for_alerts.spent,
                alert_burn_rate_24h=recent.for_alerts.burn_rate(target),
                alert_budget_left_share=measure.for_alerts.budget_left_share(target),
            )
        )
    return statuses


def _status(objective: Objective, measure: _Measure, target: float) -> str:
    """Met or missed only if it is so at both ends of the range."""
    worst, best = (_verdict(objective, end, target) for end in (measure, measure.best_case))
    if worst == best:
        return worst
    # Short of a miss, the ends differ only in that the best case has fewer attempts.
    return "unknown" if worst == "missed" else TOO_FEW


def _why_unknown(measure: _Measure, target: float, to_load: HowToLoad) -> str:
    if measure.jobs is None:
        return (
            f"Host states are known for only {format_share(measure.coverage or 0)} of host time, "
            f"and nothing says whether hosts were in service for the rest. {to_load.states}"
        )
    why = "Job success misses its target only if failures of unknown cause are the platform's."
    if _is_too_few(measure.best_case.size, measure.best_case.bad, target):
        why = "Without the failures of unknown cause, there are too few attempts to judge job success."
    return f"{why} {unknown_cause_advice(measure.jobs)}"


def _doubt_of_jobs(ledger: Ledger, period: Scope) -> str | None:
    """Why failures could have gone unseen in the period, for any team. None if nothing suggests it."""
    period = replace(period, user=None, account=None, partition=None)
    clusters = cluster_spans(ledger, period)
    subjects = subjects_by_cluster(ledger, period)
    if alone := [name for name in clusters if subjects.get(name) == {"jobs"}]:
        where = f" in {', '.join(alone)}" if len(clusters) > 1 else ""
        return (
            f"Job success is judged by job records alone{where}, in which a fault or a failed launch "
            "can pass for a cancel."
        )
    if (seen := seen_share(ledger, period, ("jobs",))) < LEAST_COVERAGE:
        return f"Job success is judged by records that cover only {format_share(seen)} of the period."
    return None


def _is_too_few(attempts: float, failed: float, target: float) -> bool:
    """Whether a single failure is more than the whole budget, and no more than one has come."""
    return attempts * (1 - target) * _ROUNDING < 1 and failed <= 1


def _verdict(objective: Objective, measure: _Measure, target: float) -> str:
    allowance = (1 - target) * _ROUNDING
    if not measure.size:
        return "unknown"
    if objective == "job_success":
        if _is_too_few(measure.size, measure.bad, target):
            return TOO_FEW
    elif (measure.coverage or 0) < LEAST_COVERAGE and measure.bad <= (
        measure.size + measure.unseen
    ) * allowance:
        return "unknown"
    return "met" if measure.bad <= measure.size * allowance else "missed"


def _measure(ledger: Ledger, scope: Scope, by: Split | Team | None) -> dict[tuple[Objective, str], _Measure]:
    hosts = [] if scope.team or by in TEAMS else availability_by(ledger, scope, cast("Split | None", by))
    if scope.until == data_span(ledger, replace(scope, until=None))[1]:
        # The attempt that ended at the very last moment on record belongs to no later window.
        scope = replace(scope, until=None)
    jobs = job_success_by(ledger, scope, by) if by else [job_success(ledger, scope)]
    measures: dict[tuple[Objective, str], _Measure] = {
        ("availability", each.group): _of_hosts(each) for each in hosts
    }
    return measures | {("job_success", each.group): _of_jobs(each) for each in jobs}


def _of_hosts(hosts: Availability) -> _Measure:
    return _Measure(
        hosts.measured_seconds, hosts.down_seconds_by_cause, hosts.coverage, hosts.host_seconds["unknown"]
    )


def _of_jobs(jobs: JobSuccess) -> _Measure:
    bad = {total.cause: float(total.attempts) for total in jobs.causes if total.cause != "user"}
    return _Measure(jobs.completed + sum(bad.values()), bad, jobs.coverage, jobs=jobs)
