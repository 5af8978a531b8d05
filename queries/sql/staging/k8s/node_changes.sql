-- One row per start or end of a drain: a span in which a cordon or taints kept work off a node.
-- key: cluster, host
with holds as (
    select *, coalesce(ended_at, distant_future()) as until from k8s_node_spans where subject = 'hold'
),

marked as (
    select *, coalesce(started_at > max(until) over earlier, true) as starts_drain
    from holds
    window earlier as (
        partition by cluster, host order by started_at, until, key rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(starts_drain::int) over (partition by cluster, host order by started_at) as drain from marked
),

merged as (
    select
        cluster,
        host,
        min(started_at) as started_at,
        max(until) as until,
        arg_max(ends_in_deletion, last_number) as ends_in_deletion,
        array_to_string(list_sort(list(distinct text)), '; ') as holds,
        first(source order by first_number, key) as source,
        first(line order by first_number, key) as line
    from numbered
    group by cluster, host, drain
    having max(until) > min(started_at)
),

-- Kubernetes keeps no reason for a cordon. What was wrong with the node then, or just after, is the best.
explained as (
    select
        merged.*,
        concat_ws('; ', string_agg(condition.text, '; ' order by not condition.is_fatal, condition.text), holds) as reason
    from merged
    left join k8s_node_spans as condition
        on condition.cluster = merged.cluster
        and condition.host = merged.host
        and condition.subject = 'condition'
        and condition.started_at <= least(plus_seconds(merged.started_at, 60), merged.until)
        and coalesce(condition.ended_at, distant_future()) >= merged.started_at
    group by merged.cluster, merged.host, merged.started_at, until, merged.ends_in_deletion, holds, merged.source, merged.line
)

select cluster, host, 'k8s' as origin, started_at as occurred_at, 'drain' as state, reason, holds as message, source, line
from explained
union all
select cluster, host, 'k8s', until, 'up', null, if(ends_in_deletion, 'the node was deleted', null), source, line
from explained
where until < distant_future()
