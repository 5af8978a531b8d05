-- One row per request to drain a host that was in service, with its return.
-- key: cluster, host
with slurm_records as (
    -- A node that merely sleeps has lost its drain.
    select cluster, host, started_at, ended_at from all_node_records
    where origin = 'slurm' and (state = 'off' and is_planned) is not true
),

-- The event table shows a return that the log may have missed. A changed reason is not one.
recorded_returns as (
    select distinct ended.cluster, ended.host, ended.ended_at as occurred_at
    from slurm_records as ended
    anti join slurm_records as next
        on next.cluster = ended.cluster
        and next.host = ended.host
        and next.started_at <= ended.ended_at
        and coalesce(next.ended_at, distant_future()) > ended.ended_at
    where ended.ended_at is not null
),

changes as (
    select cluster, host, origin, occurred_at, state, reason, is_planned, cause, family, source, line
    from all_node_changes
    union all by name
    select *, 'slurm' as origin, 'up' as state from recorded_returns
),

sequenced as (
    select
        *,
        lag(state, 1, 'up') over in_order as state_before,
        min(if(state = 'up', occurred_at, null)) over later as next_up_at,
        min(if(state in ('drained', 'down'), occurred_at, null)) over later as next_empty_at
    from changes
    window
        -- The Kubernetes API and its metrics may show one change at one moment. One that knows its purpose leads.
        in_order as (
            partition by cluster, host order by occurred_at, state != 'up', state, is_planned is null, reason, source, line
        ),
        later as (in_order rows between current row and unbounded following)
)

-- Accounting has whole seconds, so finer stamps would make a job end before its drain began.
select
    cluster,
    host,
    origin,
    state,
    whole_second(occurred_at) as requested_at,
    whole_second(next_up_at) as returned_at,
    if(next_empty_at <= coalesce(next_up_at, distant_future()), whole_second(next_empty_at), null)
        as seen_empty_at,
    reason,
    is_planned,
    cause,
    family,
    source,
    line
from sequenced
where state != 'up' and state_before = 'up'
