"""Alerts on a budget that burns, and on failures of unknown cause that may hide that."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuledger.models.settings import Settings
from gpuledger.models.stats.statistics import TOO_FEW, share_interval
from gpuledger.models.text.tabular import counted, format_range, format_share
from gpuledger.queries.job_notes import unknown_cause_advice
from gpuledger.queries.job_success import JobSuccess, job_success
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.alerts.alert import Alert, Severity
from gpuledger.queries.reliability.slo import RECENT, SloStatus
from gpuledger.queries.scope import Scope

BUDGET_GONE_SOON = timedelta(days=2)
# Failures of unknown cause have surged when a day has this many, at this multiple of the usual rate.
SURGE_FAILURES, SURGE_FACTOR = 5, 2


def budget_burn(slo: SloStatus, cluster: str, settings: Settings, now: datetime) -> Iterator[Alert]:
    """Nobody is paged for what may be the users' own failures, for our own exclusions, or for a trifle."""
    rate, left = slo.alert_burn_rate_24h, slo.alert_budget_left_share
    is_hosts = slo.objective == "availability"
    least = (
        settings.alerts.burn_min_downtime.total_seconds() if is_hosts else settings.alerts.burn_min_attempts
    )
    if (slo.alert_spent_24h or 0) < least:
        return
    if slo.can_judge_best_case and left is not None and rate and rate >= settings.alerts.burn_rate:
        lasts = settings.slo.window * max(left, 0) / rate
        summary = (
            f"The {slo.objective.replace('_', ' ')} budget of {cluster} burnt at {rate:,.1f} times "
            f"its rate in the last 24 hours. {format_share(max(left, 0))} of it is left."
        )
        if slo.is_range:
            summary += " Failures of unknown cause are not counted, so it may be worse."
        if slo.spent_by_cause.get("excluded"):
            summary += " Hosts that gpuledger excluded are not counted."
        severity: Severity = "critical" if lasts <= BUDGET_GONE_SOON else "warning"
        yield Alert("GpuledgerBudgetBurn", severity, cluster, summary, None, slo.objective, now + lasts)


def unknown_failures(
    ledger: Ledger, slo: SloStatus, cluster: str, settings: Settings, now: datetime
) -> Iterator[Alert]:
    """An alert while failures of unknown cause could hide a miss or a burn.

    With `sacct` alone that is every day, so it is only a ticket until they surge.
    """
    if not slo.is_range or slo.status == TOO_FEW:
        return
    day = slo.until - RECENT
    lately, earlier, whole = (
        job_success(ledger, Scope(cluster, since=since, until=until, is_gpu_only=not settings.slo.all_hosts))
        for since, until in ((day, now), (day - settings.slo.window, day), (slo.since, now))
    )
    may_burn = (slo.burn_rate_24h or 0) >= settings.alerts.burn_rate
    is_burn_known = (slo.best_case_burn_rate_24h or 0) >= settings.alerts.burn_rate
    severity: Severity = "info"
    if may_burn and _has_surged(lately, earlier):
        severity = "warning"
        summary = (
            f"Failures of unknown cause have surged in {cluster}: {lately.unknown_failures:,} of "
            f"{counted(lately.attempts, 'attempt')} in the last 24 hours, against "
            f"{earlier.unknown_failures:,} of {earlier.attempts:,} before. "
            "See them with `gpuledger jobs`."
        )
    elif slo.status == "unknown":
        summary = (
            f"Job success in {cluster} is {format_range(slo.value, slo.best_case_value)}, so its target of "
            f"{slo.target * 100:g}% cannot be judged. {unknown_cause_advice(whole)}"
        )
    elif may_burn and not is_burn_known:
        summary = (
            f"The job success budget of {cluster} may have burnt at up to {slo.burn_rate_24h:,.1f} times "
            f"its rate in the last 24 hours. {unknown_cause_advice(lately)}"
        )
    else:
        return
    yield Alert("GpuledgerUnknownJobFailures", severity, cluster, summary, subject=slo.objective)


def _has_surged(lately: JobSuccess, earlier: JobSuccess) -> bool:
    """Whether failures of unknown cause per completed attempt have multiplied, beyond chance."""
    low, _ = share_interval(lately.unknown_failures, lately.unknown_failures + lately.completed)
    _, high = share_interval(earlier.unknown_failures, earlier.unknown_failures + earlier.completed)
    if low is None or high is None or lately.unknown_failures < SURGE_FAILURES:
        return False
    # Odds, since a share that is usually over a half could never double.
    return low * (1 - high) >= SURGE_FACTOR * high * (1 - low)
