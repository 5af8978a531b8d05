-- One row per observation of a node, dated and numbered in order.
-- key: cluster
with removals as (
    select cluster, host, object_uid as uid, min(occurred_at) as stamped_at, min(source) as source
    from fact_k8s_events as event
    where reason = 'RemovingNode'
        and (cluster, object_uid) not in (select cluster, uid from fact_k8s_nodes where is_deleted)
    group by all
),

observed as (
    select * from fact_k8s_nodes
    union all by name
    select *, true as is_deleted, 'snapshot' as via from removals
),

dated as (
    select
        observed.*,
        min(coalesce(created_at, observed.stamped_at)) over (partition by observed.cluster, uid) as born_at,
        case
            -- It left during a pause, and nothing says that it stayed beyond the pause's start.
            when is_deleted and observed.stamped_at is null then coalesce(not_before, seen_at)
            else coalesce(seen_at, greatest(stamped_at, not_before, clock.reached_at))
        end as dated_at
    from observed
    asof left join k8s_clock as clock on clock.cluster = observed.cluster and observed.version >= clock.version
),

numbered as (
    select
        *,
        row_number() over in_order as number,
        max(dated_at) over (in_order rows unbounded preceding) as observed_at
    from dated
    window in_order as (partition by cluster, host order by born_at, uid, version nulls last, is_deleted)
)

select
    * exclude (dated_at),
    lag(observed_at) over in_order as previous_at,
    lag(least(stamped_at, observed_at)) over in_order as previous_stamp,
    -- What ended unseen in a pause is not carried through it.
    if(seen_at is null or not_before is null, observed_at, greatest(not_before, previous_at)) as earliest_at,
    -- A new node is not ready for its first minutes; that is no outage.
    coalesce(
        is_down and starts_with(ready_reason, 'Ready: KubeletNotReady') and seconds_between(born_at, ready_changed_at) < 60
        and not bool_or(not is_down) over (partition by cluster, uid order by number),
        false
    ) as is_joining
from numbered
window in_order as (partition by cluster, host order by number)
