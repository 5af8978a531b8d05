"""Which repair step really fixes which fault."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from gpuledger.models.exclusion.history import NEVER
from gpuledger.models.stats.statistics import share, share_interval
from gpuledger.queries.advice.repair_history import (
    STATED_WITHIN,
    STEPS,
    Fault,
    RepairHistory,
    repair_histories,
)
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FEWEST_FAILURES
from gpuledger.queries.scope import Row, Scope, Split

FOLLOW_UP = timedelta(days=7)
NO_STEP = "none seen"
_ORDER = (NO_STEP, *STEPS)
Result = Literal["came back", "held", "unproven"]

_WATCHING = """
-- One row per host with a fault: until when one could have been seen again, and its time out of service.
select cluster, host, checked_until, logged_until, coalesce(outs, []) as outs
from (select cluster, host from faults union select cluster, host from unfit_spans)
left join (
    select cluster, host, max(occurred_at) as checked_until from events where kind = 'check' group by all
) using (cluster, host)
left join (
    select cluster, max(ended_at) as logged_until from coverage where subject in ('kernel', 'metrics')
    group by all
) using (cluster)
left join (
    select cluster, host, list([started_at, coalesce(ended_at, $never)] order by started_at) as outs
    from outages group by all
) using (cluster, host)
"""


@dataclass(frozen=True)
class Trial:
    """The highest step between two signs of a fault."""

    cluster: str
    host: str
    group: str
    family: str
    step: str
    done_at: datetime
    result: Result
    came_back_at: datetime | None
    # In service and watched, until the fault came back or more was done.
    follow_up_seconds: float
    # Whether the data goes on for 7 days. Younger trials can have failed but not held, so no share has them.
    is_due: bool


@dataclass(frozen=True)
class Fix:
    group: str
    step: str
    tried: int
    came_back: int
    held: int
    unproven: int
    follow_up_days: float
    # The trials behind the share.
    judged: int
    held_share: float | None
    held_share_low: float | None
    held_share_high: float | None
    is_too_few: bool


def repair_trials(
    ledger: Ledger, scope: Scope, by: Split | Literal["family"] | None = "family"
) -> list[Trial]:
    """The steps taken in the period, newest first. Their results rest on all the data, also after it."""
    watching = {(row["cluster"], row["host"]): row for row in ledger.rows(_WATCHING, never=NEVER)}
    trials = [
        trial
        for host in repair_histories(ledger, replace(scope, until=None), by)
        for family in sorted({fault.family for fault in host.faults})
        for trial in _trials(host, family, watching[host.cluster, host.host])
        if (scope.since or trial.done_at) <= trial.done_at < (scope.until or NEVER)
    ]
    return sorted(trials, key=lambda each: (each.done_at, each.cluster, each.host), reverse=True)


def fixes(trials: list[Trial]) -> list[Fix]:
    """How often each step held, by group and then up the ladder."""
    groups = defaultdict(list)
    for trial in sorted(trials, key=lambda each: (each.group, _ORDER.index(each.step))):
        groups[trial.group, trial.step].append(trial)
    return [_fix(*key, own) for key, own in groups.items()]


def _fix(group: str, step: str, trials: list[Trial]) -> Fix:
    results = [each.result for each in trials]
    judged = sum(each.is_due and each.result != "unproven" for each in trials)
    held = results.count("held")
    days = sum(each.follow_up_seconds for each in trials) / timedelta(days=1).total_seconds()
    counts = len(trials), results.count("came back"), held, results.count("unproven")
    low, high = share_interval(held, judged)
    return Fix(group, step, *counts, days, judged, share(held, judged), low, high, judged < FEWEST_FAILURES)


def _trials(host: RepairHistory, family: str, watching: Row) -> Iterator[Trial]:
    faults = [fault for fault in host.faults if fault.family == family and not fault.is_stated]
    signs = host.signs_of(faults)
    watched_until = watching["checked_until" if family == "check" else "logged_until"] or NEVER
    last_at = min(host.data_until, watched_until, host.in_service_to or NEVER)
    highest = {}
    for at, step, fault in sorted(_done(host, faults), key=lambda each: (_ORDER.index(each[1]), each[0])):
        highest[bisect_right(signs, at)] = at, step, fault
    for place, (at, step, fault) in highest.items():
        back_at = signs[place] if place < len(signs) else None
        # What a later, higher step achieves is not this one's doing.
        outdone_at = (
            each.at
            for each in host.steps
            if each.at > at
            and each.source != "command"
            and STEPS.index(each.name) >= max(_ORDER.index(step), 1)
        )
        until = min(back_at or last_at, min(outdone_at, default=NEVER))
        served = _in_service(at, until, watching["outs"])
        is_open = min(fault.ended_at, fault.swapped_at or NEVER) >= until
        result: Result = (
            "held" if served >= FOLLOW_UP and not is_open else "came back" if until == back_at else "unproven"
        )
        is_due = at + FOLLOW_UP <= host.data_until
        yield Trial(
            host.cluster,
            host.host,
            fault.group,
            family,
            step,
            at,
            result,
            back_at,
            served.total_seconds(),
            is_due,
        )


def _done(host: RepairHistory, faults: list[Fault]) -> Iterator[tuple[datetime, str, Fault]]:
    """What may have mended each fault. A command or the request for an RMA mends nothing by itself."""
    for fault in faults:
        steps = [each for each in host.steps_for([fault]) if each.source != "command" and each.name != "RMA"]
        yield from ((step.at, step.name, fault) for step in steps)
        if fault.swapped_at and fault.swapped_at - STATED_WITHIN <= fault.ended_at:
            yield fault.swapped_at, "replace", fault
        elif not fault.is_open:
            yield fault.ended_at, NO_STEP, fault


def _in_service(since: datetime, until: datetime, outs: list[list[datetime]]) -> timedelta:
    """The time between the two that no outage covers. Outages may overlap."""
    served = timedelta(0)
    for start, end in (*outs, (until, until)):
        served += max(min(start, until) - since, timedelta(0))
        since = max(since, end)
    return served
