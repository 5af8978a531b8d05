"""Do our fixes work: reboot loops, faults that come back, and what to try next."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from gpuledger.models.stats.statistics import share, share_interval
from gpuledger.models.text.durations import DAY
from gpuledger.queries.advice.repair_history import LADDER, RepairHistory, RepairStep, repair_histories
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FEWEST_FAILURES
from gpuledger.queries.scope import (
    COUNTED_HOSTS,
    HOST_TIME,
    SINCE,
    UNTIL,
    Scope,
    Split,
    as_it_was,
    group_of,
    in_period,
)

COMES_BACK_WITHIN_SECONDS = 7 * DAY
LADDER_MEMORY = timedelta(days=28)
# One defect can show as an Xid and then as a failed check, so faults this close share a ladder.
SAME_TROUBLE = timedelta(days=1)


@dataclass(frozen=True)
class RebootLoop:
    cluster: str
    host: str
    started_at: datetime
    ended_at: datetime
    reboots: int


@dataclass(frozen=True)
class Recurrence:
    group: str
    # Faults followed by a reboot and then by 7 days of data.
    rebooted: int
    came_back: int
    came_back_share: float | None
    came_back_share_low: float | None
    came_back_share_high: float | None
    # Of all faults, those that could be followed in that way.
    coverage: float | None
    is_too_few: bool


@dataclass(frozen=True)
class NextStep:
    cluster: str
    host: str
    family: str
    last_fault_at: datetime
    faults: int
    fixes_that_failed: int
    is_unresolved: bool
    # What to do now if it is unresolved, or else when it comes back.
    step: str
    why: str
    tried: str | None
    # Unresolved, and not waiting to see whether the last step helped.
    is_due: bool


@dataclass(frozen=True)
class WholeHostCost:
    group: str
    failures: int
    healthy_gpu_hours: float | None
    # Of all down time, that for which a single GPU is known to be the reason.
    down_time_share: float | None


def reboot_loops(ledger: Ledger, scope: Scope) -> list[RebootLoop]:
    """The reboot loops that touch the period, newest first."""
    rows = scope.rows(
        ledger,
        f"""
        select reboot_loops.* from reboot_loops join host_spans using (cluster, host)
        where {COUNTED_HOSTS} and ended_at >= {SINCE} and started_at < {UNTIL} and {as_it_was("started_at")}
        order by ended_at desc, host
        """,
    )
    return [RebootLoop(**row) for row in rows]


def recurrence(
    ledger: Ledger, scope: Scope, by: Split | Literal["family"] | None = "family"
) -> list[Recurrence]:
    """How often a fault of the same family is back within 7 days of the reboot that followed it."""
    rows = scope.rows(
        ledger,
        f"""
        with own as (
            select incidents.*, {"family" if by == "family" else group_of(by)} as "group", last_at
            from incidents join host_spans using (cluster, host) join clusters using (cluster)
            where needs_repair and {COUNTED_HOSTS} and {in_period("started_at")}
                and {as_it_was("started_at")}
        ),
        rebooted as (
            select own.*, boot.booted_at,
                coalesce(plus_seconds(booted_at, $within) <= last_at, false)
                    -- Several faults before one reboot are one trial of it.
                    and row_number() over (partition by own.cluster, own.host, family, booted_at
                        order by started_at) = 1
                    as is_followed
            from own asof left join reboots as boot
                on boot.cluster = own.cluster and boot.host = own.host and own.started_at < boot.booted_at
        )
        select "group", count(*) as faults, count(*) filter (is_followed) as rebooted,
            count(*) filter (is_followed and seconds_between(booted_at, next.started_at) <= $within)
                as came_back
        from rebooted asof left join (select * from incidents where is_fatal) as next
            on next.cluster = rebooted.cluster and next.host = rebooted.host and next.family = rebooted.family
            and rebooted.booted_at <= next.started_at
        group by all order by came_back desc, "group"
        """,
        within=COMES_BACK_WITHIN_SECONDS,
    )
    return [_recurrence(**row) for row in rows]


def _recurrence(group: str, faults: int, rebooted: int, came_back: int) -> Recurrence:
    low, high = share_interval(came_back, rebooted)
    coverage, is_too_few = share(rebooted, faults), rebooted < FEWEST_FAILURES
    return Recurrence(group, rebooted, came_back, share(came_back, rebooted), low, high, coverage, is_too_few)


def next_steps(ledger: Ledger, scope: Scope) -> list[NextStep]:
    """The next repair for each host, most urgent first.

    It covers hosts with an unresolved fault, or one that ended in the last 28 days of the period.
    """
    steps = filter(None, map(_next_step, repair_histories(ledger, scope)))
    return sorted(steps, key=lambda each: (not each.is_unresolved, -LADDER.index(each.step), each.host))


def _next_step(host: RepairHistory) -> NextStep | None:
    renewed = [step.at for step in host.steps if step.name == "replace"]
    recent = [
        fault
        for fault in host.faults
        if fault.ended_at >= host.data_until - LADDER_MEMORY
        and not fault.swapped_at
        and not (renewed and fault.started_at <= renewed[-1] and not fault.is_open)
    ]
    if not recent or (host.in_service_to or host.data_until) < host.data_until:
        return None
    last = max(recent, key=lambda each: (each.is_open, each.is_open and each.needs_part, each.started_at))
    alike = [fault for fault in recent if fault.family == last.family]
    related = [each for each in recent if each in alike or each.ended_at >= last.started_at - SAME_TROUBLE]
    tried = [step for step in host.steps_for(related) if step.name in LADDER]
    last_seen_at = host.signs_of(related)[-1]
    failed = [step for step in tried if step.at < last_seen_at and step.name != "RMA"]
    untested = [step for step in tried if step not in failed]
    rung = min(max((LADDER.index(step.name) + 1 for step in tried), default=0), len(LADDER) - 1)
    if any(fault.needs_part for fault in alike):
        rung, why = len(LADDER) - 1, "only a new part will mend it"
        untested = [step for step in untested if step.name == "RMA"]
    elif untested and last.is_open:
        why = f"if it is seen again; nothing shows yet whether the {_names(untested)} helped"
    elif failed:
        why = f"it came back after {_names(failed)}"
    else:
        why = "first fault of its kind" if len(alike) == 1 else "it came back, but no step was seen or stated"
    return NextStep(
        cluster=host.cluster,
        host=host.host,
        family=last.family,
        last_fault_at=alike[-1].started_at,
        faults=len(alike),
        fixes_that_failed=len(failed),
        is_unresolved=last.is_open,
        step=LADDER[rung],
        why=why,
        tried=_names(tried) or None,
        is_due=last.is_open and not untested,
    )


def _names(steps: list[RepairStep]) -> str:
    counts = Counter(step.name + " command" * (step.source == "command") for step in steps)
    return ", ".join(name + f" ({count:,} times)" * (count > 1) for name, count in counts.items())


def whole_host_cost(ledger: Ledger, scope: Scope, by: Split | None = None) -> list[WholeHostCost]:
    """The healthy GPU-hours lost by taking out a whole host for one GPU."""
    rows = scope.rows(
        ledger,
        f"""
        with for_one_gpu as (
            select outage_id, failure_id from failure_outages join failures using (failure_id)
            join incidents using (incident_id)
            where incidents.cause = 'hardware' and incidents.reach = 'gpu'
                and coalesce(incidents.gpu_uuid, incidents.pci) is not null
        )
        select {group_of(by)} as "group", count(distinct failure_id) as failures,
            sum(seconds * (gpus - 1)) filter (failure_id is not null) / 3600 as healthy_gpu_hours,
            coalesce(sum(seconds) filter (failure_id is not null), 0) / sum(seconds) as down_time_share
        from {HOST_TIME} left join for_one_gpu using (outage_id)
        where state = 'down' group by all order by 3 desc, 1
        """,
    )
    return [WholeHostCost(**row) for row in rows]
