-- One row per moment at which Slurm was seen to change a host's state.
-- key: cluster, host
with logged as (
    from fact_slurm_node_reports where is_logged
),

-- A listing has whole seconds, and would sort before the log's exact line for the same change.
listed as (
    select listed.*
    from fact_slurm_node_reports as listed
    anti join logged
        on logged.cluster = listed.cluster and logged.host = listed.host
        and whole_second(logged.occurred_at) = listed.occurred_at
        and logged.action in ('drain', 'drained', 'down', 'up', 'registered')
    where not listed.is_logged
),

-- A node that registers again loses its down state but keeps a drain, unless a reboot was asked for since.
-- One that responds after a request to power it down has slept, which ends the drain for that.
registrations as (
    select registered.* replace ('up' as action)
    from (from logged where action in ('registered', 'responding')) as registered
    asof left join (
        select cluster, host, occurred_at, bool_and(action in ('drain', 'drained')) as is_drain,
            bool_or(action = 'power_down') as has_slept
        from fact_slurm_node_reports
        where action in ('drain', 'drained', 'up', 'reboot', 'power_down')
        group by all
    ) as earlier
        on earlier.cluster = registered.cluster and earlier.host = registered.host
        and earlier.occurred_at <= registered.occurred_at
    asof left join slurm_distinct_events as event
        on event.cluster = registered.cluster and event.host = registered.host
        and event.started_at <= registered.occurred_at
    -- Where the event table speaks, it knows better.
    where case
        when registered.action = 'responding' and earlier.has_slept is not true then false
        when coalesce(event.ended_at, event.seen_open_at) > plus_seconds(registered.occurred_at, 2) then false
        when event.ended_at >= plus_seconds(registered.occurred_at, -2) then true
        else earlier.is_drain is not true
    end
),

reports as (
    from logged where action in ('drain', 'drained', 'down', 'up')
    union all by name from listed
    union all by name from registrations
    union all by name select * replace ('drain' as action) from slurm_reboot_drains
),

explained as (
    select reports.cluster, reports.host, 'slurm' as origin, reports.occurred_at, reports.action as state,
        -- The reason is logged just before the state, with the killing of jobs in between.
        coalesce(
            reports.reason,
            case when reports.action != 'up' and seconds_between(given.occurred_at, reports.occurred_at) <= 10
                then given.reason end,
            case when reports.action = 'drain' and seconds_between(reports.occurred_at, added.occurred_at) <= 1
                then added.reason end
        ) as reason,
        reports.source, reports.line
    from reports
    asof left join (from logged where action in ('reason', 'replaced')) as given
        on given.cluster = reports.cluster and given.host = reports.host and given.occurred_at <= reports.occurred_at
    asof left join (from logged where action in ('explained', 'power_down')) as added
        on added.cluster = reports.cluster and added.host = reports.host and added.occurred_at >= reports.occurred_at
    qualify row_number() over (
        partition by reports.cluster, reports.host, reports.occurred_at, reports.action order by reports.message
    ) = 1
)

-- ParallelCluster calls any drained node unhealthy, whatever it was drained for.
select * replace (
    if(
        starts_with(reason, 'Static node maintenance') and lag(state) over in_order in ('drain', 'drained'),
        coalesce(lag(reason) over in_order, reason), reason
    ) as reason
)
from explained
window in_order as (partition by cluster, host order by occurred_at, state)
