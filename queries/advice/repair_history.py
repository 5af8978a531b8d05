"""Each host's faults, and the repair steps that really followed them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from gpuledger.models.exclusion.history import NEVER
from gpuledger.queries.advice.hook_runs import RESTARTS, HookRun, hook_runs
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import IN_FLEET, UNTIL, Scope, Split, as_it_was, group_of

LADDER = (*RESTARTS, "RMA")
STEPS = (*LADDER, "replace")
# Two sources date one boot this far apart.
SAME_BOOT = timedelta(minutes=5)
# A reboot ends a fault at once, and people go on to do more, or write it down later.
STATED_WITHIN = timedelta(days=7)
# A gauge or a node condition has had time to clear this long after a step.
CLEARS_WITHIN = timedelta(minutes=30)

_FAULTS = f"""
-- One row per fault, with the times at which it was seen.
with troubles as (
    select cluster, host, family, started_at, ended_at, incident_id, null as rule from faults
    union all
    select cluster, host, family, started_at, ended_at, incident_id, rule from unfit_spans
),

merged as (
    select cluster, host, incident_id, min(family) as family, min(started_at) as started_at,
        max(coalesce(ended_at, $never)) as ended_at, count(*) filter (rule = 'pending_rma') > 0 as needs_part
    from troubles
    where started_at <= {UNTIL}
    group by cluster, host, incident_id, if(incident_id is null or family = 'check', started_at, null)
),

failed_checks as (
    select cluster, host, 'check' as family, started_at, list(distinct occurred_at) as failed_at
    from (select cluster, host, started_at, ended_at from merged where family = 'check')
    join (
        select cluster, host, occurred_at from events where kind = 'check' and severity = 'failed'
        union all select cluster, host, unnest(seen_ats) from slow_gpus where check_name is not null
    ) using (cluster, host)
    where occurred_at between started_at and ended_at
    group by all
)

select cluster, host, family, {{group}} as "group", started_at, needs_part, incident_id is null as is_stated,
    if(ended_at <= {UNTIL}, ended_at, $never) as ended_at,
    if(replaced_at <= {UNTIL}, replaced_at, null) as swapped_at,
    list_filter([started_at, last_fault_at] || coalesce(failed_at, []), lambda moment: moment <= {UNTIL})
        as seen_at,
    least(last_at, {UNTIL}) as data_until, in_service_to
from merged
left join failed_checks using (cluster, host, family, started_at)
join (select cluster, host, pool, model, rack, valid_from, valid_to from host_spans) using (cluster, host)
join (select cluster, host, in_service_to from hosts where {IN_FLEET}) using (cluster, host)
join (select cluster, last_at from clusters) using (cluster)
left join (select incident_id, gpu_uuid, last_fault_at, driver_version from incidents) using (incident_id)
left join (
    select cluster, host, gpu_uuid, max(replaced_at) as replaced_at from gpus group by all
) using (cluster, host, gpu_uuid)
where {as_it_was("started_at")}
order by started_at, family
"""

_STEPS = f"""
select "at", name, source, cluster, host
from (
    select cluster, host, booted_at as "at", 'reboot' as name, 'seen' as source from reboots
    union all
    select cluster, host, repaired_at, if(step = 'rma', 'RMA', replace(step, '-', ' ')),
        if(correction_id is null, 'seen', 'stated')
    from repairs
)
semi join (select cluster, host from faults union select cluster, host from unfit_spans) using (cluster, host)
where "at" <= {UNTIL}
order by all
"""


@dataclass(frozen=True)
class RepairStep:
    # From when a sign of the fault counts against it.
    at: datetime
    name: str
    # `command` if one ran, and nothing shows that the step took place.
    source: Literal["seen", "stated", "command"]
    begun_at: datetime


@dataclass(frozen=True)
class Fault:
    family: str
    group: str
    started_at: datetime
    ended_at: datetime
    needs_part: bool
    # It is only `record repair --step rma`.
    is_stated: bool
    # When another GPU took its GPU's slot.
    swapped_at: datetime | None
    seen_at: list[datetime]

    @property
    def is_open(self) -> bool:
        return self.ended_at == NEVER

    def prompted(self, step: RepairStep) -> bool:
        slack = STATED_WITHIN if step.source == "stated" else SAME_BOOT
        return self.started_at <= step.begun_at <= min(self.ended_at, self.swapped_at or NEVER) + slack


@dataclass
class RepairHistory:
    cluster: str
    host: str
    data_until: datetime
    in_service_to: datetime | None
    faults: list[Fault] = field(default_factory=list)
    steps: list[RepairStep] = field(default_factory=list)

    def steps_for(self, faults: list[Fault]) -> list[RepairStep]:
        return [step for step in self.steps if any(fault.prompted(step) for fault in faults)]

    def signs_of(self, faults: list[Fault]) -> list[datetime]:
        """When these faults were seen, in order.

        A fault that stays raised after a step is seen again. A failed check is not: it may not have run.
        """
        signs = {moment for fault in faults for moment in fault.seen_at}
        for fault in faults:
            if fault.family != "check":
                until = min(fault.ended_at, fault.swapped_at or NEVER, self.data_until)
                done = (step.at for step in self.steps if step.source != "command")
                signs |= {at + CLEARS_WITHIN for at in done if fault.started_at <= at < until - CLEARS_WITHIN}
        return sorted(signs)


def repair_histories(
    ledger: Ledger, scope: Scope, by: Split | Literal["family"] | None = "family"
) -> list[RepairHistory]:
    """The hosts that have had a fault, as known at the end of the scope."""
    hosts: dict[tuple[str, str], RepairHistory] = {}
    sql = _FAULTS.format(group="family" if by == "family" else group_of(by))
    for row in scope.rows(ledger, sql, never=NEVER):
        key = row.pop("cluster"), row.pop("host")
        own = RepairHistory(*key, row.pop("data_until") or row["started_at"], row.pop("in_service_to"))
        hosts.setdefault(key, own).faults.append(Fault(**row))
    steps, runs = defaultdict(list), defaultdict(list)
    for row in scope.rows(ledger, _STEPS):
        steps[row.pop("cluster"), row.pop("host")].append(RepairStep(**row, begun_at=row["at"]))
    for run in hook_runs(ledger.folder.root):
        if run.step in LADDER and run.outcome == "ran" and run.started_at <= (scope.until or NEVER):
            runs[run.cluster, run.host].append(run)
    for key, own in hosts.items():
        own.steps = sorted(_with_commands(steps[key], runs[key]), key=lambda step: step.at)
    return list(hosts.values())


def _with_commands(steps: list[RepairStep], runs: Iterable[HookRun]) -> Iterator[RepairStep]:
    """The steps. Every step looks like a reboot, so the boots that a command led to are its step."""
    for run in runs:
        boots = [
            step
            for step in steps
            if (step.name, step.source) == ("reboot", "seen")
            and run.step in RESTARTS
            # Logs date a boot to the second.
            and run.started_at.replace(microsecond=0) <= step.at <= run.settled_at
        ]
        steps = [step for step in steps if step not in boots]
        if boots:
            yield RepairStep(
                max(boots[-1].at, run.ended_at or run.started_at), run.step, "seen", run.started_at
            )
        else:
            yield RepairStep(run.settled_at, run.step, "command", run.started_at)
    yield from steps
