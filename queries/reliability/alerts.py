"""What someone should be told about now."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import product
from typing import Literal

from gpuledger.models.exclusion.listing import Freshness
from gpuledger.models.settings import Settings
from gpuledger.models.stats.statistics import TOO_FEW, share_interval
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted, format_range, format_share, format_time
from gpuledger.queries.advice import open_flags
from gpuledger.queries.advice.hook_runs import hook_runs
from gpuledger.queries.advice.present import HOSTS
from gpuledger.queries.advice.probation import probes_needed
from gpuledger.queries.advice.remediation import LADDER_MEMORY, reboot_loops
from gpuledger.queries.advice.repair_history import LADDER
from gpuledger.queries.doctor.sources import sources
from gpuledger.queries.exclusions import Assessment, assess
from gpuledger.queries.exclusions.freshness import freshness, lags
from gpuledger.queries.headlines import Headlines, headlines
from gpuledger.queries.job_success import JobSuccess, job_success, unknown_cause_advice
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.slo import RECENT, SloStatus
from gpuledger.queries.scope import Scope, hosts_left_out

Severity = Literal["critical", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")
# The share of the time to a deadline after which it is near.
NEARLY_DUE = 0.75
BUDGET_GONE_SOON = timedelta(days=2)
LOOP_QUIET_AFTER = timedelta(hours=24)
# By then the next probe and the next `apply` have had their turn.
REPAIR_STUCK_AFTER = timedelta(hours=1)
# Probes that only follow jobs never reach a drained host.
PROBE_OVERDUE_AFTER = timedelta(hours=6)
RELEASE_OVERDUE_AFTER = timedelta(hours=6)
# Failures of unknown cause have surged when a day has this many, at this multiple of the usual rate.
SURGE_FAILURES, SURGE_FACTOR = 5, 2
# These are about collection itself, so they need no fresh data.
SOURCE_STALE, DATA_STALE = ABOUT_COLLECTION = ("GpuledgerSourceStale", "GpuledgerDataStale")
HOST_UNFIT, NOT_RELEASED = "GpuledgerHostUnfit", "GpuledgerHostNotReleased"


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Severity
    cluster: str
    summary: str
    host: str | None = None
    # What else tells it from its like: an objective, a family of faults or a source.
    subject: str | None = None
    deadline_at: datetime | None = None
    pool: str | None = None
    owner: str = ""


@dataclass(frozen=True)
class Alerts:
    firing: list[Alert]
    clusters: list[str]
    # Their hosts were not judged, so what fired for them before is not known to be over.
    stale_clusters: list[str]


def current_alerts(ledger: Ledger, settings: Settings, now: datetime) -> Alerts:
    """The alerts, most severe first. Old data raises none about a host, whenever it was loaded."""
    ages = freshness(ledger, now, settings.exclusion.max_age)
    found, unfit = list(_collection(ledger, ages, now)), set[tuple[str, str]]()
    for age in ages:
        if age.newest_at and not age.is_stale:
            scope = Scope(age.cluster, until=now, is_gpu_only=not settings.slo.all_hosts)
            for slo in cluster_headlines(ledger, settings, age.cluster, now).objectives:
                found += _budget_burn(slo, age.cluster, settings, now)
                found += _unknown_failures(ledger, slo, age.cluster, settings, now)
            for rule in (_overdue_drains, _loops, _flags):
                found += rule(ledger, scope, settings, now)
            assessment = assess(ledger, scope, settings)
            found += _health(ledger, scope, assessment, settings, now)
            unfit |= {(each.cluster, each.host) for each in assessment.in_fleet() if each.health == "unfit"}
    left_out = hosts_left_out(ledger, Scope(until=now, is_gpu_only=not settings.slo.all_hosts))
    # The list and `apply` keep out hosts without GPUs too, and none may stay out for good unnoticed.
    left_out -= unfit | _held_by_us(ledger, Scope(until=now), now) if left_out else set()
    found = [each for each in found if (each.cluster, each.host) not in left_out]
    pools = {(row["cluster"], row["host"]): row["pool"] for row in ledger.rows("select * from hosts")}
    firing = [_owned(replace(each, pool=pools.get((each.cluster, each.host))), settings) for each in found]
    firing.sort(key=lambda each: (SEVERITIES.index(each.severity), each.name, each.cluster, each.host or ""))
    return Alerts(firing, [age.cluster for age in ages], [age.cluster for age in ages if age.is_stale])


def cluster_headlines(ledger: Ledger, settings: Settings, cluster: str, now: datetime) -> Headlines:
    """The headlines of the objectives' window that ends with the cluster's newest data."""
    scope = Scope(cluster, is_gpu_only=not settings.slo.all_hosts).with_checkpoints(settings.advice)
    return headlines(ledger, scope, settings.slo, now=now)


def _owned(alert: Alert, settings: Settings) -> Alert:
    owners = settings.alerts.owners
    keys = (alert.name, alert.pool, alert.cluster)
    return replace(alert, owner=next((owners[key] for key in keys if key in owners), settings.alerts.owner))


def _collection(ledger: Ledger, ages: list[Freshness], now: datetime) -> Iterator[Alert]:
    for age in ages:
        if age.is_stale:
            summary = f"{age.complaint}. Exclusion lists are not being renewed."
            yield Alert(DATA_STALE, "critical", age.cluster, summary)
        elif age.newest_at and (age.age_seconds or 0) >= NEARLY_DUE * age.max_age_seconds:
            summary = f"The data of cluster {age.cluster} ends at {format_time(age.newest_at)}."
            deadline_at = age.newest_at + timedelta(seconds=age.max_age_seconds)
            yield Alert(DATA_STALE, "warning", age.cluster, summary, deadline_at=deadline_at)
    for lag in lags(ledger, now, ages):
        yield Alert(SOURCE_STALE, "warning", lag.cluster, lag.note, subject=f"{lag.subject} data")
    for source in sources(ledger, now, None):
        if source.status in ("failed", "stale"):
            why = source.error or f"It was last read {format_duration(source.since_read_seconds)} ago."
            summary = f"{source.source} is not being collected. {why}"
            cluster = source.cluster if any(age.cluster == source.cluster for age in ages) else ""
            yield Alert(SOURCE_STALE, "warning", cluster, summary, subject=source.source)


def _budget_burn(slo: SloStatus, cluster: str, settings: Settings, now: datetime) -> Iterator[Alert]:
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


def _unknown_failures(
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


def _overdue_drains(ledger: Ledger, scope: Scope, settings: Settings, now: datetime) -> Iterator[Alert]:
    """Alerts for slow drains, apart from our own, which only keep new work off."""
    deadline = settings.alerts.drain_deadline
    for drain in scope.rows(
        ledger,
        """
        select drains.* from drains join hosts using (cluster, host)
        where cluster = $cluster and is_open and family is distinct from 'excluded' and requested_at <= $near
            and coalesce(in_service_to >= $until, true)
        """,
        near=now - NEARLY_DUE * deadline,
    ):
        deadline_at, job = drain["requested_at"] + deadline, drain["blocking_job_id"]
        summary = f"{drain['host']} has been draining since {format_time(drain['requested_at'])}"
        summary += f", held by job {job}." if job else "."
        severity: Severity = "critical" if now >= deadline_at else "warning"
        yield Alert(
            "GpuledgerDrainOverdue",
            severity,
            drain["cluster"],
            summary,
            drain["host"],
            deadline_at=deadline_at,
        )


def _loops(ledger: Ledger, scope: Scope, settings: Settings, now: datetime) -> Iterator[Alert]:
    loops = reboot_loops(ledger, replace(scope, since=now - LOOP_QUIET_AFTER))
    for loop in {each.host: each for each in reversed(loops)}.values():
        summary = f"{loop.host} rebooted {loop.reboots:,} times, last at {format_time(loop.ended_at)}."
        yield Alert("GpuledgerRebootLoop", "warning", loop.cluster, summary, loop.host)


def _flags(ledger: Ledger, scope: Scope, settings: Settings, now: datetime) -> Iterator[Alert]:
    most_urgent_last = reversed(open_flags(ledger, scope, settings.advice, now))
    for flag in {(each.host, each.family): each for each in most_urgent_last}.values():
        if flag.action != "already draining":
            severity: Severity = (
                "critical" if flag.action == "drain now" else "warning" if flag.drain_by else "info"
            )
            summary = f"{flag.host}: {flag.action}. {flag.meaning}. {flag.why}"
            if flag.drain_at and flag.stage != "drain":
                summary += f" Unless someone acts, it is listed for a drain at {format_time(flag.drain_at)}."
            yield Alert(
                "GpuledgerHostFlagged", severity, flag.cluster, summary, flag.host, flag.family, flag.drain_by
            )


def _health(
    ledger: Ledger, scope: Scope, assessment: Assessment, settings: Settings, now: datetime
) -> Iterator[Alert]:
    if over := [each for each in assessment.listing.left_out if each.why == "cap"]:
        summary = f"The exclusion list is full. Hosts left out: {len(over):,}, first {over[0].host}."
        yield Alert("GpuledgerExclusionCapReached", "warning", over[0].cluster, summary)
    for breaker in assessment.listing.breakers:
        yield Alert("GpuledgerBreakerTripped", "critical", breaker.cluster, breaker.complaint)
    yield from _still_unfit(ledger, assessment, settings, now)
    yield from _not_released(ledger, scope, assessment, settings, now)
    if waiting := [each for each in assessment.in_fleet() if each.rule == "awaiting_probe"]:
        needs, due_at = probes_needed(ledger, scope), now - PROBE_OVERDUE_AFTER
        if late := [each for each in waiting if needs[each.cluster, each.host]["needed_at"] <= due_at]:
            summary = f"Hosts kept out until a probe passes: {len(late):,}. Probe them, first {late[0].host}."
            yield Alert(SOURCE_STALE, "warning", late[0].cluster, summary, subject="probes")
    left_out = hosts_left_out(ledger, scope)
    counted_hosts = (each for each in assessment.in_fleet() if (each.cluster, each.host) not in left_out)
    if unseen := [each for each in counted_hosts if each.health == "unknown"]:
        first = unseen[0]
        summary = f"The health of {counted(len(unseen), 'host')} is unknown. {first.host}: {first.reason}."
        yield Alert(SOURCE_STALE, "warning", first.cluster, summary, subject="hosts")


def _still_unfit(
    ledger: Ledger, assessment: Assessment, settings: Settings, now: datetime
) -> Iterator[Alert]:
    commands = {(run.cluster, run.host): run for run in hook_runs(ledger.folder.root) if run.step in LADDER}
    for each in assessment.in_fleet():
        if not (since := each.unfit_since):
            continue
        run = commands.get((each.cluster, each.host))
        # A slow GPU takes three probes to clear.
        patience = PROBE_OVERDUE_AFTER if each.rule == "slow_gpu" else REPAIR_STUCK_AFTER
        if run and since - LADDER_MEMORY <= run.settled_at and now >= max(since, run.settled_at) + patience:
            summary = (
                f"{each.host} is unfit after the command for its {run.step} ({run.outcome}, "
                f"{format_time(run.started_at)}), and no other has followed. {each.reason}."
            )
        elif now - since >= settings.exclusion.policy_for(each.pool, None).unresolved_for:
            summary = (
                f"{each.host} has been unfit since {format_time(since)}. {each.reason}. "
                "Repair it, or state its repair with `gpuledger record repair`."
            )
        else:
            continue
        yield Alert(HOST_UNFIT, "warning", each.cluster, summary, each.host)


def _not_released(
    ledger: Ledger, scope: Scope, assessment: Assessment, settings: Settings, now: datetime
) -> Iterator[Alert]:
    """Alerts for hosts that our drain keeps out, although no list has had them for hours."""
    before = now - RELEASE_OVERDUE_AFTER
    fit = {each.host for each in assessment.in_fleet() if each.gate == "clear"}
    hosts = fit & {host for _, host in _held_by_us(ledger, scope, before)}
    for name, moment in product((None, *settings.exclusion.classes), (before, now)):
        if hosts and (name, moment) != (None, now):
            listing = assess(ledger, replace(scope, until=moment), settings, name).listing
            hosts -= {entry.host for entry in listing.hosts}
    for host in hosts:
        summary = f"{host} is no longer listed, and our drain still keeps it out. `gpuledger apply` says why."
        yield Alert(NOT_RELEASED, "warning", scope.cluster or "", summary, host)


def _held_by_us(ledger: Ledger, scope: Scope, since: datetime) -> set[tuple[str, str]]:
    """The cluster and name of each host that only our drain keeps out, and has since then."""
    rows = scope.rows(
        ledger,
        f"""
        select cluster, host from outages
        semi join (from {HOSTS} where not is_taken_out) using (cluster, host)
        where family = 'excluded' and started_at <= $held_since and coalesce(ended_at > $until, true)
        """,
        held_since=since,
    )
    return {(row["cluster"], row["host"]) for row in rows}
