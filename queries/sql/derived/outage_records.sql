-- One row per record of a host being out of service, with its cause. Records may overlap.
with event_tables as (
    select distinct cluster from all_node_records where origin = 'slurm'
),

-- Without Slurm's event table, which Kubernetes has no twin of, the changes of state tell.
from_changes as (
    select cluster, host, origin, drained_at as started_at, returned_at as ended_at, 'drained' as state,
        reason, source, line
    from drains
    where drained_at is not null
    union all
    select cluster, host, origin, requested_at, returned_at, 'down', reason, source, line
    from drain_requests
    where state = 'down'
),

records as (
    select * from all_node_records
    -- Whoever closes an outage in a list often rewrites its reason too.
    qualify origin != 'list' or ended_at is not null
        or count(ended_at) over (partition by cluster, host, origin, started_at) = 0
    union all by name
    select * from from_changes where origin != 'slurm' or cluster not in (select cluster from event_tables)
),

judged as (
    select
        records.* replace (
            coalesce(records.is_planned, rule.is_planned) as is_planned,
            coalesce(records.cause, rule.cause) as cause
        ),
        rule.family,
        records.cause is not null as has_stated_cause
    from records
    left join hosts using (cluster, host)
    join reason_rules as rule
        on rule.reason is not distinct from records.reason and rule.model is not distinct from hosts.model
),

-- A reason such as "ticket 4711" says nothing, but the fatal fault that led to it does.
explained as (
    select
        judged.*,
        if(
            not (judged.is_planned or judged.has_stated_cause)
                and judged.family in ('other', 'hardware', 'node_lost')
                and seconds_between(incident.started_at,
                    coalesce(drain.requested_at, judged.started_at)) <= 3600,
            incident,
            null
        ) as fault
    from judged
    left join drains as drain
        on drain.cluster = judged.cluster and drain.host = judged.host
            and drain.drained_at = judged.started_at
    asof left join (select cluster, host, started_at, cause, family from incidents where is_fatal) as incident
        on incident.cluster = judged.cluster and incident.host = judged.host
            and judged.started_at >= incident.started_at
)

select distinct
    cluster,
    host,
    origin,
    started_at,
    ended_at,
    state,
    is_planned,
    if(is_planned, null, coalesce(fault.cause, cause)) as cause,
    if(is_planned, 'maintenance', coalesce(fault.family, family)) as family,
    reason,
    source,
    line
from explained
