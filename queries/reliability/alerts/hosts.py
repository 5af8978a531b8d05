"""Alerts on hosts: their drains, reboots, flags and health."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import product

from gpuledger.models.settings import Settings
from gpuledger.models.text.tabular import counted, format_time
from gpuledger.queries.advice import open_flags
from gpuledger.queries.advice.hook_runs import hook_runs
from gpuledger.queries.advice.present import HOSTS
from gpuledger.queries.advice.probation import probes_needed
from gpuledger.queries.advice.remediation import LADDER_MEMORY, reboot_loops
from gpuledger.queries.advice.repair_history import LADDER
from gpuledger.queries.exclusions import Assessment, assess
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.alerts.alert import NEARLY_DUE, SOURCE_STALE, Alert, Severity
from gpuledger.queries.scope import Scope, hosts_left_out

LOOP_QUIET_AFTER = timedelta(hours=24)
# By then the next probe and the next `apply` have had their turn.
REPAIR_STUCK_AFTER = timedelta(hours=1)
# Probes that only follow jobs never reach a drained host.
PROBE_OVERDUE_AFTER = timedelta(hours=6)
RELEASE_OVERDUE_AFTER = timedelta(hours=6)
HOST_UNFIT, NOT_RELEASED = "GpuledgerHostUnfit", "GpuledgerHostNotReleased"


def overdue_drains(ledger: Ledger, scope: Scope, settings: Settings, now: datetime) -> Iterator[Alert]:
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


def looping(ledger: Ledger, scope: Scope, settings: Settings, now: datetime) -> Iterator[Alert]:
    loops = reboot_loops(ledger, replace(scope, since=now - LOOP_QUIET_AFTER))
    for loop in {each.host: each for each in reversed(loops)}.values():
        summary = f"{loop.host} rebooted {loop.reboots:,} times, last at {format_time(loop.ended_at)}."
        yield Alert("GpuledgerRebootLoop", "warning", loop.cluster, summary, loop.host)


def flagged(ledger: Ledger, scope: Scope, settings: Settings, now: datetime) -> Iterator[Alert]:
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


def unhealthy(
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
    hosts = fit & {host for _, host in held_by_us(ledger, scope, before)}
    for name, moment in product((None, *settings.exclusion.classes), (before, now)):
        if hosts and (name, moment) != (None, now):
            listing = assess(ledger, replace(scope, until=moment), settings, name).listing
            hosts -= {entry.host for entry in listing.hosts}
    for host in hosts:
        summary = f"{host} is no longer listed, and our drain still keeps it out. `gpuledger apply` says why."
        yield Alert(NOT_RELEASED, "warning", scope.cluster or "", summary, host)


def held_by_us(ledger: Ledger, scope: Scope, since: datetime) -> set[tuple[str, str]]:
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
