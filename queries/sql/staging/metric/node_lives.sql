-- One row per Node that had a name in kube-state-metrics, with when it joined.
-- key: cluster
with ready as (
    from metric_states where metric = 'node_ready'
),

created as (
    select *, make_timestamptz(round(value)::bigint * 1000000) as born_at
    from metric_changes
    where metric = 'node_created' and value <= epoch(first_at) + 86400
),

nodes as (
    select cluster, host, max(last_at) as last_at, min(usual_seconds) as usual_seconds, max(gap_seconds) as gap_seconds,
        min(min(first_at)) over (partition by cluster) as cluster_from, min(source) as source
    from metric_spans
    where scope in ('node', 'cordon')
    group by cluster, host
),

starts as (
    select cluster, host, distant_past() as since, born_at, null::timestamptz as previous_at
    from nodes
    left join (from created where previous_value is null) using (cluster, host)
    union all
    select cluster, host, first_at, born_at, previous_at from created where previous_value is not null
    union all
    -- Without its time of creation, a node is new if it turns up not Ready while another was being reported.
    select cluster, host, first_at, first_at, null
    from (
        select *, lag(last_at) over (partition by cluster, host order by first_at) as earlier_at from ready
        qualify value = 0 and seconds_between(earlier_at, first_at) > gap_seconds is not false
    ) as own
    where not exists (from created where (cluster, host) = (own.cluster, own.host) and first_at <= own.last_at)
        and exists (
            from metric_spans as other
            where other.cluster = own.cluster and other.scope = 'node' and other.last_at >= own.first_at
                and seconds_between(other.first_at, own.first_at) > own.gap_seconds
        )
),

lives as (
    select *, lead(since, 1, distant_future()) over (partition by cluster, host order by since, born_at) as until
    from starts
),

sampled as (
    select
        life.cluster, life.host, since, until, born_at, previous_at,
        greatest(since, min(first_at) filter (metric = 'node_ready')) as seen_from,
        greatest(since, min(first_at) filter (metric = 'node_ready' and value = 1)) as ready_at,
        bool_or(metric = 'node_ready' and value = 1) as was_ready,
        greatest(
            ready_at,
            min(first_at) filter (metric = 'node_allocatable' and value > 0),
            min(first_at) filter (metric = 'node_condition' and value = 0)
        ) as working_at,
        max(last_at) filter (last_at < until) as seen_until,
        first(detail order by first_at, detail) filter (metric = 'node_machine') as first_board,
        last(detail order by last_at, detail) filter (metric = 'node_machine') as last_board
    from lives as life
    join metric_states as state
        on state.cluster = life.cluster and state.host = life.host and first_at < until and last_at >= since
    where metric in ('node_ready', 'node_cordoned', 'node_allocatable', 'node_machine')
        or (metric = 'node_condition' and detail = 'NetworkUnavailable')
    group by life.cluster, life.host, since, until, born_at, previous_at
)

select
    cluster, host, since, until, born_at, usual_seconds, gap_seconds, source,
    if(is_newborn(born_at, seen_from), least(if(was_ready, working_at, null), joined_by(born_at)), born_at) as joined_at,
    if(until = distant_future(), last_at, coalesce(lead(previous_at) over in_order, seen_until)) as last_at,
    until < distant_future() or seconds_between(last_at, max(last_at) over (partition by cluster)) > gap_seconds as has_left,
    previous_at is not null and coalesce(first_board != lag(last_board) over in_order, true) as is_new_machine,
    case
        -- The same machine registered again, and may have been meant to serve meanwhile.
        when previous_at is not null and not is_new_machine then born_at
        else least(born_at, coalesce(lag(plus_seconds(seen_until, usual_seconds)) over in_order, cluster_from))
    end as absent_from
from sampled
join nodes using (cluster, host)
window in_order as (partition by cluster, host order by since, born_at)
