-- One row per stay of a GPU pod on a node. The series do not say which job a pod belongs to.
-- key: cluster
with containers as (
    select *, regexp_extract(detail, '^(.*)/', 1) as pod from metric_states where metric = 'pod_gpus' and value > 0
),

pieces as (
    select cluster, host, pod, first_at, max(last_at) as last_at, sum(value)::bigint as gpus,
        min(usual_seconds) as usual_seconds, max(gap_seconds) as gap_seconds, min(source) as source
    from containers
    group by cluster, host, pod, first_at
),

-- A pod did not leave while nothing was watching its node.
watched as (
    select
        piece.*,
        case
            when node.last_at > piece.last_at then plus_seconds(piece.last_at, piece.usual_seconds)
            else node.resumed_at
        end as gone_at
    from pieces as piece
    asof left join (
        select *, lead(first_at) over (partition by cluster, host order by first_at) as resumed_at
        from metric_spans
        where scope = 'node'
    ) as node
        on node.cluster = piece.cluster and node.host = piece.host and piece.last_at >= node.first_at
),

ends as (
    select cluster, max(last_at) as cluster_last_at
    from metric_states
    where metric in ('node_ready', 'node_cordoned', 'pod_gpus')
    group by all
),

marked as (
    select
        *,
        -- Where the node's own series say nothing more, those of other nodes and pods decide.
        coalesce(
            gone_at,
            if(
                seconds_between(last_at, cluster_last_at) > gap_seconds or taken_over_at is not null,
                plus_seconds(last_at, usual_seconds),
                null
            )
        ) as left_at,
        seconds_between(lag(gone_at) over (partition by cluster, host, pod order by first_at), first_at) > 0
            is not false as starts_stay
    from watched
    join ends using (cluster)
    left join metric_handovers using (cluster, host)
),

stays as (
    select cluster, host, pod, min(first_at) as started_at, max(last_at) as last_at, max(gpus) as gpus,
        last(left_at order by first_at) as left_at, min(source) as source
    from (select *, sum(starts_stay::int) over (partition by cluster, host, pod order by first_at) as number from marked)
    group by cluster, host, pod, number
),

-- A finished pod keeps its series until it is deleted.
finishes as (select cluster, detail as pod, first_at, last_at from metric_states where metric = 'pod_finished')

select
    stay.cluster,
    stay.host,
    stay.pod,
    stay.gpus,
    stay.started_at,
    if(finish.first_at <= stay.last_at, greatest(finish.first_at, stay.started_at), left_at) as ended_at,
    stay.source
from stays as stay
asof left join finishes as finish
    on finish.cluster = stay.cluster and finish.pod = stay.pod and stay.started_at <= finish.last_at
-- The API knows a pod's job and its exact times.
where not exists (
    from k8s_placements as known
    where known.cluster = stay.cluster and known.host = stay.host and known.pod = stay.pod
        and known.started_at <= stay.last_at and coalesce(known.ended_at, distant_future()) >= stay.started_at
)
