-- One row per span in which a node offered fewer GPUs than it had, and not only for a restart.
with changes as (
    select cluster, host, metric, detail, value, first_at, last_at, value - coalesce(previous_value, 0) as step
    from metric_changes
    where metric in ('node_gpus', 'node_allocatable', 'node_ready', 'node_cordoned')
    qualify bool_or(metric = 'node_allocatable') over (partition by cluster, host)
),

levels as (
    select
        cluster, host, first_at,
        sum(sum(if(metric = 'node_gpus', step, 0))) over in_order as capacity,
        sum(sum(step) filter (metric = 'node_allocatable')) over in_order as allocatable,
        sum(sum(step) filter (metric = 'node_ready')) over in_order = 0 as is_down,
        sum(sum(step) filter (metric = 'node_cordoned')) over in_order > 0 as is_held,
        max(max(first_at) filter (metric = 'node_ready' and step > 0 and not is_first)) over in_order as booted_at,
        bool_or(bool_or(metric = 'node_gpus' and detail is not null)) over in_order as is_sliced,
        min(min(first_at) filter (metric = 'node_allocatable')) over in_order as sampled_from,
        max(max(last_at) filter (metric = 'node_allocatable')) over (partition by cluster, host) as sampled_to,
        lead(first_at) over in_order as next_at,
        bool_or(metric = 'node_gpus' and step != 0 and not is_first) as is_resized
    from (select *, first_at = min(first_at) over (partition by cluster, host, metric) as is_first from changes)
    group by cluster, host, first_at
    window in_order as (partition by cluster, host order by first_at)
),

judged as (
    select
        levels.*, life.since, life.joined_at,
        max(capacity) over so_far as most,
        -- More than eight may be shares, whose number a site can lower.
        if(is_sliced or most > 8, capacity, most) as expected,
        coalesce((allocatable < expected or (allocatable = 0 and most > 0)) and first_at <= sampled_to, false) as is_short,
        allocatable > 0 as is_partial,
        is_down is not true and (is_partial or is_held is not true) as counts
    from levels
    asof join metric_node_lives as life
        on life.cluster = levels.cluster and life.host = levels.host and first_at >= life.since
    window so_far as (partition by levels.cluster, levels.host, life.since order by first_at)
),

runs as (
    select *, sum((not is_short)::int) over (partition by cluster, host, since order by first_at) as run from judged
    qualify is_short
),

gathered as (
    select
        cluster, host,
        min(first_at) filter (counts) as opens_at,
        max(least(next_at, sampled_to)) as last_at,
        last(next_at order by first_at) as ends_at,
        bool_or(is_partial) as has_some,
        first(
            if(is_partial, allocatable::int || ' of ' || expected::int || ' GPUs are allocatable', 'No GPU is allocatable')
            order by is_partial desc, first_at
        ) filter (counts) as text,
        sum(greatest(0, seconds_between(greatest(first_at, joined_at), least(next_at, sampled_to)))) filter (counts)
            as short_seconds,
        bool_or(is_just_booted(greatest(booted_at, joined_at), first_at)) filter (counts) is true as follows_boot,
        bool_or(is_sliced and is_resized) as is_recut,
        max(expected) as expected,
        min(first_at) > min(sampled_from) as was_seen_to_begin
    from runs
    group by cluster, host, since, run
)

select cluster, host, opens_at as first_at, last_at, ends_at as next_at, has_some as is_partial, text, expected
from gathered
where opens_at is not null and (
    short_seconds >= shortage_grace_seconds(follows_boot, is_recut, has_some)
    or (ends_at is null and ((has_some and not is_recut) or not (was_seen_to_begin or follows_boot)))
)
