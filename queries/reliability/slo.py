"""Each objective against its target, with its error budget."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from gpuledger.models.settings.slo import Objectives
from gpuledger.models.stats.statistics import TOO_FEW, share
from gpuledger.models.text.windows import Window
from gpuledger.queries.availability import Availability, availability, availability_by
from gpuledger.queries.job_success import JobSuccess, job_success, job_success_by
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Scope, Split, data_span

Objective = Literal["availability", "job_success"]
# Below this, the unseen time could hide too much to call the objective met.
LEAST_COVERAGE = 0.9
RECENT = timedelta(hours=24)
# Landing exactly on the target meets it, whatever floating point makes of 1 - target.
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class SloStatus:
    objective: Objective
    group: str
    window: str
    since: datetime
    until: datetime
    target: float
    value: float | None
    previous_value: float | None
    status: str  # met, missed, unknown or "too few to tell"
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


@dataclass(frozen=True)
class _Measure:
    size: float = 0
    bad_by_cause: dict[str, float] | None = None
    coverage: float | None = None
    unseen: float = 0

    @property
    def bad(self) -> float:
        return sum((self.bad_by_cause or {}).values())

    @property
    def value(self) -> float | None:
        return share(self.size - self.bad, self.size)

    def burn_rate(self, target: float) -> float | None:
        return share(self.bad, self.size * (1 - target))


def slo_status(
    ledger: Ledger, scope: Scope, objectives: Objectives, window: Window, by: Split | None = None
) -> list[SloStatus]:
    """Each objective's status over the window, which takes the place of the scope's period."""
    now, before, lately = (
        _measure(ledger, replace(scope, since=since, until=until), by)
        for since, until in (
            (window.since, window.until),
            (window.previous_since, window.since),
            (window.until - RECENT, window.until),
        )
    )
    statuses = []
    for (objective, group), measure in now.items():
        target = getattr(objectives, objective)
        burn_rate = measure.burn_rate(target)
        statuses.append(
            SloStatus(
                objective=objective,
                group=group,
                window=window.name,
                since=window.since,
                until=window.until,
                target=target,
                value=measure.value,
                previous_value=before.get((objective, group), _Measure()).value,
                status=_verdict(objective, measure, target),
                unit="host-seconds" if objective == "availability" else "attempts",
                sample_size=measure.size,
                coverage=measure.coverage,
                budget=measure.size * (1 - target) if measure.size else None,
                spent=measure.bad if measure.size else None,
                spent_by_cause=(measure.bad_by_cause or {}) if measure.size else {},
                budget_left_share=None if burn_rate is None else 1 - burn_rate,
                burn_rate=burn_rate,
                burn_rate_24h=lately.get((objective, group), _Measure()).burn_rate(target),
            )
        )
    return statuses


def _verdict(objective: Objective, measure: _Measure, target: float) -> str:
    allowance = (1 - target) * _ROUNDING
    if not measure.size:
        return "unknown"
    if objective == "job_success":
        # With fewer attempts than this, a single failure is more than the whole budget.
        if measure.size * allowance < 1 and measure.bad <= 1:
            return TOO_FEW
    elif (measure.coverage or 0) < LEAST_COVERAGE and measure.bad <= (
        measure.size + measure.unseen
    ) * allowance:
        return "unknown"
    return "met" if measure.bad <= measure.size * allowance else "missed"


def _measure(ledger: Ledger, scope: Scope, by: Split | None) -> dict[tuple[Objective, str], _Measure]:
    hosts = availability_by(ledger, scope, by) if by else [availability(ledger, scope)]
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
    return _Measure(jobs.completed + sum(bad.values()), bad, jobs.coverage)
