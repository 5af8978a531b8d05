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

-- A slice belongs to the Node that had the name when it was made.
dra_nodes as (
    select
        node.cluster, node.uid, min(created_at) as dra_from,
        if(bool_and(is_counted) and count(distinct slice.uid) >= max(slices), nullif(count(distinct device), 0), null) as dra_gpus
    from k8s_dra_devices as slice
    asof join (select distinct cluster, host, uid, born_at from dated) as node
        on node.cluster = slice.cluster and node.host = slice.host and slice.created_at >= node.born_at
    group by all
),

offered as (
    select
        dated.* replace (
            case
                when dra_from is not null and has_gpu_count is not true and coalesce(gpus, 0) = 0 then dra_gpus
                -- Older releases took the slices of MIG's single strategy for GPUs.
                when model like '%-MIG-%' and has_gpu_count is not true then null
                else gpus
            end as gpus,
            coalesce(has_gpu_count, false) or (dra_gpus is not null and coalesce(gpus, 0) = 0) as has_gpu_count,
            -- No plugin is missed on a node that uses DRA, or is about to.
            if(
                gpu_allocatable = 0 and seconds_between(lead(dated_at, 1, distant_future()) over in_node, dra_from) < 3600,
                null, gpu_allocatable
            ) as gpu_allocatable
        ),
        -- In a cluster that has never had one, a node without a plugin may use DRA unseen.
        bool_or(gpu_capacity > 0) over (partition by cluster) as has_plugin
    from dated
    left join dra_nodes using (cluster, uid)
    window in_node as (partition by cluster, host, uid order by version nulls last, is_deleted)
),

numbered as (
    select
        *,
        row_number() over in_order as number,
        max(dated_at) over (in_order rows unbounded preceding) as observed_at,
        -- The kubelet and the cloud fill these in some time after the Node is made.
        coalesce(last_value(system_uuid ignore nulls) over in_node, first_value(system_uuid ignore nulls) over whole_node)
            as board,
        max(provider_id) over whole_node as instance,
        first_value(boot_id ignore nulls) over whole_node as first_boot_id,
        gpu_allocatable = 0 and if(
            gpu_capacity = 0, gpus > 0 or (has_plugin and gpus is null), awaits_plugin and has_plugin
        ) as lacks_plugin,
        bool_or(gpu_allocatable > 0 or lacks_plugin) over whole_node as awaits_gpus,
        list_contains(holds ->> '$[*].is_certain', 'true') as is_held,
        not (is_down is not false or contains(conditions, '"NetworkUnavailable') or coalesce(awaits_gpus and gpu_allocatable = 0, false))
            as is_working
    from offered
    window
        in_order as (partition by cluster, host order by born_at, uid, version nulls last, is_deleted),
        in_node as (partition by cluster, host, uid order by version nulls last, is_deleted),
        whole_node as (in_node rows between unbounded preceding and unbounded following)
),

compared as (
    select
        *,
        lag(observed_at) over in_order as previous_at,
        lag(least(stamped_at, observed_at)) over in_order as previous_stamp,
        -- What ended unseen in a pause is not carried through it.
        if(seen_at is null or not_before is null, observed_at, greatest(not_before, previous_at)) as earliest_at,
        coalesce(uid != lag(uid) over in_order, false) as is_new_node,
        -- Deleting a Node repairs nothing: the same machine may register again.
        not is_deleted and coalesce(
            board != lag(board) over in_order,
            is_new_node and coalesce(
                instance != lag(instance) over in_order, first_boot_id != lag(boot_id ignore nulls) over in_order, true
            )
        ) as is_new_machine,
        first_value(
            not (is_working or is_deleted) and if(
                is_down,
                starts_with(ready_reason, 'Ready: NodeStatusNeverUpdated')
                    or (starts_with(ready_reason, 'Ready: KubeletNotReady') and seconds_between(born_at, ready_changed_at) < 60),
                is_newborn(born_at, observed_at)
            )
        ) over in_node as was_seen_joining,
        if(
            lag(is_down, 1, true) over in_node and ready_changed_at < joined_by(born_at),
            greatest(born_at, least(ready_changed_at, observed_at)),
            observed_at
        ) as working_from
    from numbered
    window
        in_order as (partition by cluster, host order by number),
        in_node as (partition by cluster, host, uid order by number)
),

machines as (
    select
        *,
        sum(is_new_machine::int) over in_order::bigint as machine,
        lead(earliest_at) over in_order as next_at,
        coalesce(was_seen_joining and not bool_or(is_working and not is_held) over in_node, false) as is_joining,
        case
            when was_seen_joining then least(
                min(working_from) filter (is_working and not is_held) over (partition by cluster, host, uid),
                joined_by(born_at)
            )
            else born_at
        end as joined_at
    from compared
    window
        in_order as (partition by cluster, host order by number),
        in_node as (partition by cluster, host, uid order by number)
),

-- A live watch drops heartbeats, so only its coverage shows that a state went on.
reaches as (
    select cluster, max(moment) as last_at
    from (
        select cluster, observed_at as moment from numbered
        union all
        select cluster, ended_at from fact_coverage where subject = 'state' and host is null
    )
    group by cluster
)

select
    machines.* exclude (
        dated_at, board, instance, first_boot_id, awaits_gpus, is_working, was_seen_joining, working_from, next_at,
        has_plugin, lacks_plugin, awaits_plugin, system_uuid, provider_id, gpu_capacity, offers_per_gpu
    ),
    -- A plugin that restarts leaves a lost GPU out of the capacity too. Slices may be cut anew at any time.
    if(max(gpu_capacity) over so_far > 0, greatest(
        gpu_capacity,
        if(is_sliced, null, least(max(gpu_capacity) filter (not is_sliced) over so_far, max(gpus) over so_far)),
        max(gpus) filter (has_gpu_count) over so_far * offers_per_gpu
    ), null) as gpus_expected,
    -- The kubelet lists the old slices beside the new for five minutes, and the labels follow later still.
    is_sliced and gpu_capacity != lag(gpu_capacity) over so_far as is_recut,
    coalesce(
        gpu_allocatable < gpus_expected or (gpu_allocatable = 0 and gpus_expected is not null) or lacks_plugin, false
    ) as lacks_gpus,
    -- No rule waits longer, so the row then stops changing.
    coalesce(
        next_at,
        if(is_joining or lacks_gpus or is_held or is_down, least(last_at, plus_seconds(observed_at, 7200)), observed_at)
    ) as seen_until
from machines
join reaches using (cluster)
window so_far as (partition by cluster, host, machine order by number)
