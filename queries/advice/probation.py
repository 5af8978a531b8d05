"""Hosts that are probed, and have not passed a probe since they were repaired or out of service."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from gpuledger.models.exclusion.history import UNFIT_RULES, HostHistory
from gpuledger.models.exclusion.selection import Entry, LeftOut
from gpuledger.models.text.tabular import format_time
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row, Scope

# Probes are set up on a host that has had one this lately.
PROBED_WITHIN = timedelta(days=28)
# A probe shortly before the end of maintenance counts, so that a host can be tested before it is resumed.
END_OF_MAINTENANCE = timedelta(hours=1)

_PROBES = """
-- One row per host and day with a probe that computes. Only these rows vouch for the whole host.
select cluster, host, min(occurred_at) as probed_at,
    max(occurred_at) filter (name in ('probe', 'probe.usable') and is_of_host and not is_slow) as passed_at,
    max(occurred_at) filter (name = 'probe.full' and is_of_host and not is_slow) as passed_full_at
from (
    select *, details ->> 'check' as name,
        severity = 'passed' and checked_gpu(gpu_uuid, pci, message) is null as is_of_host,
        -- A probe sees only its own host, so it passes GPUs that are slow beside the fleet's.
        exists (
            from derived.speed_runs as run
            where run.cluster = events.cluster and run.host = events.host and verdict = 'slow'
                and starts_with(check_name, 'probe.') and hour_of(read_at) = hour_of(occurred_at)
                and read_at <= occurred_at and coalesce(occurred_at < run.until, true)
        ) as is_slow
    from events where kind = 'check'
)
where (name = 'probe' or starts_with(name, 'probe.')) and name != 'probe.passive' and occurred_at <= $until
    and ($cluster::varchar is null or cluster = $cluster)
group by cluster, host, occurred_at::date
"""

_UNPROVEN = f"""
with probes as materialized ({_PROBES}),

passes as (
    select cluster, host, max(passed_at) as passed_at, max(passed_full_at) as passed_full_at
    from probes group by all
),

-- When a check that only the level `full` runs failed or was slow.
found_at_full as (
    from (
        select cluster, host, occurred_at as found_at, details ->> 'check' as name from events
        where kind = 'check' and severity = 'failed'
        union all select cluster, host, started_at, check_name from slow_gpus
    )
    where regexp_full_match(name, 'probe.(full|memory_full|host_copy|transformer|peers|peer_copy|all_reduce)')
),

-- A stay out of service is proven by a probe after its last boot.
stays as (
    select outages.cluster, outages.host, started_at, least(ended_at, $until) as until, is_planned,
        greatest(started_at, booted_at, if(is_planned, plus_seconds(until, -$ending), null)) as needed_at
    from outages
    semi join passes using (cluster, host)
    asof left join reboots as boot
        on boot.cluster = outages.cluster and boot.host = outages.host
            and least(ended_at, $until) >= booted_at
    where started_at <= $until and (is_planned or (
        family = 'excluded' and coalesce(ended_at > $until, true) and reason not like '%awaiting_probe%'
    ))
),

-- One burn-in must not hold back a whole fleet after maintenance, so that takes probes on two days.
needs as (
    select cluster, host, started_at, until, needed_at, if(is_planned, 2, 1) as days,
        if(is_planned, 'maintenance', 'drain') as what, false as needs_full
    from stays
    union all
    select cluster, host, started_at, ended_at, ended_at, 1, 'repair', rule in ('failed_check', 'slow_gpu')
        and exists (
            from found_at_full as found
            where found.cluster = span.cluster and found.host = span.host
                and found_at between span.started_at and span.ended_at
        )
    from unfit_spans as span
    where ended_at <= $until
    union all
    select cluster, host, repaired_at, repaired_at, repaired_at, 1, 'repair', false from repairs
    where repaired_at <= $until and step != 'rma'
),

machines as (
    select cluster, host, max(repaired_at) as new_at from repairs
    where correction_id is null and repaired_at <= $until
    group by all
)

select cluster, host, what, needed_at,
    if(bool_or(needs_full) over (partition by cluster, host), 'full', 'compute') as level
from needs
join passes using (cluster, host)
left join machines using (cluster, host)
where coalesce(if(needs_full, passed_full_at, passed_at) < needed_at, true) and days <= (
    select count(*) from probes
    where probes.cluster = needs.cluster and probes.host = needs.host
        and probed_at between greatest(plus_seconds(needs.started_at, -$memory), new_at) and needs.until
)
order by needed_at, what
"""


def probes_needed(ledger: Ledger, scope: Scope) -> dict[tuple[str, str], Row]:
    """By cluster and host, after `what` a probe must pass, at which `level`, and from when: `needed_at`."""
    # Every update asks, and most fleets have no probes.
    if not ledger.rows("from events where kind = 'check' and (details ->> 'check') like 'probe%' limit 1"):
        return {}
    lengths = {"memory": PROBED_WITHIN.total_seconds(), "ending": END_OF_MAINTENANCE.total_seconds()}
    return {(row["cluster"], row["host"]): row for row in scope.rows(ledger, _UNPROVEN, **lengths)}


def on_probation(
    ledger: Ledger,
    cluster: str | None,
    hosts: list[HostHistory],
    cases: Mapping[tuple[str, str], Entry | LeftOut],
    now: datetime,
) -> dict[tuple[str, str], Entry]:
    """An entry for each of these hosts that awaits a probe, unless its case lists it or makes it unfit."""
    needs = probes_needed(ledger, Scope(cluster, until=now))
    entries = {}
    for host in hosts:
        case = cases.get(key := (host.cluster, host.host))
        is_decided = isinstance(case, Entry) or (case and case.rule in UNFIT_RULES)
        if (need := needs.get(key)) and host.is_current(now) and not is_decided:
            probe = "probe at level full" if need["level"] == "full" else "probe"
            reason = f"No {probe} of the whole host has passed, with no GPU slow, since its {need['what']}"
            evidence = [f"{format_time(need['needed_at'])}: a probe is needed from then on"]
            entries[key] = Entry(*key, host.pool, host.gpus, "awaiting_probe", reason, None, evidence)
    return entries


def last_passes(ledger: Ledger, cluster: str, now: datetime) -> dict[str, datetime | None]:
    """When each host that is probed last passed, if ever."""
    rows = Scope(cluster, since=now - PROBED_WITHIN, until=now).rows(
        ledger, f"select host, max(passed_at) as at from ({_PROBES}) where probed_at >= $since group by all"
    )
    return {row["host"]: row["at"] for row in rows}
