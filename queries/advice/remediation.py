"""Do our fixes work: reboot loops, faults that come back, and what to try next."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gpuledger.models.stats.statistics import share, share_interval
from gpuledger.models.text.durations import DAY
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FEWEST_FAILURES
from gpuledger.queries.scope import (
    COUNTED_HOSTS,
    HOST_TIME,
    IN_FLEET,
    SINCE,
    UNTIL,
    Scope,
    Split,
    as_it_was,
    group_of,
    in_period,
)

LADDER = ("reboot", "power cycle", "rebuild", "RMA")
COMES_BACK_WITHIN_SECONDS = 7 * DAY
LADDER_MEMORY_SECONDS = 28 * DAY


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

    It covers hosts with a fault in the last 28 days of the period, or an unresolved one.
    """
    rows = scope.rows(
        ledger,
        f"""
        with troubles as (
            select cluster, host, family, started_at, ended_at, incident_id, false as is_beyond_repair
            from faults
            union all
            select cluster, host, family, started_at, ended_at, incident_id, rule = 'pending_rma'
            from unfit_spans
        ),
        known as (
            select cluster, host, min(family) as family, min(started_at) as started_at,
                max(coalesce(ended_at, distant_future())) as ended_at,
                bool_or(is_beyond_repair) as is_beyond_repair,
                bool_or(coalesce(ended_at > now, true)) as is_unresolved
            from troubles
            join (select cluster, host, pool, in_service_to from hosts) using (cluster, host)
            join (select cluster, {UNTIL} as now, last_at from clusters) using (cluster)
            left join (select incident_id, gpu_uuid from incidents) using (incident_id)
            left join (select cluster, host, gpu_uuid, replaced_at from gpus) using (cluster, host, gpu_uuid)
            where {IN_FLEET} and started_at <= now and coalesce(replaced_at > now, true)
                and coalesce(in_service_to >= least(last_at, now), true)
                and not exists (
                    from events as new where new.kind = 'machine_replaced' and new.cluster = troubles.cluster
                        and new.host = troubles.host and new.occurred_at between troubles.started_at and now
                )
            group by cluster, host, incident_id, now, last_at
            having is_unresolved or seconds_between(min(started_at), least(last_at, now)) <= $memory
        ),
        of_latest_family as (
            select *, max(started_at) over (partition by cluster, host, family) as last_fault_at from known
            qualify family = arg_max(family, (is_unresolved, is_unresolved and is_beyond_repair, started_at))
                over (partition by cluster, host)
        )
        select cluster, host, family, last_fault_at, count(*) as faults,
            count(distinct ended_at) filter (ended_at <= last_fault_at) as fixes_that_failed,
            bool_or(is_unresolved) as is_unresolved, bool_or(is_beyond_repair) as is_beyond_repair
        from of_latest_family group by all
        """,
        memory=LADDER_MEMORY_SECONDS,
    )
    steps = []
    for row in rows:
        tried = row["fixes_that_failed"]
        # A fix that has held so far was a step too: if the fault returns, it has failed.
        rung = min(tried + (not row["is_unresolved"]), len(LADDER) - 1)
        why = (
            f"it came back after {tried} earlier fix{'es' * (tried > 1)}"
            if tried
            else "first fault of its kind"
        )
        if row.pop("is_beyond_repair"):
            rung, why = len(LADDER) - 1, "only a new part will mend it"
        steps.append(NextStep(**row, step=LADDER[rung], why=why))
    return sorted(steps, key=lambda each: (not each.is_unresolved, -LADDER.index(each.step), each.host))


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
