-- One row per span in which a Kubernetes node was not Ready.
-- key: cluster
with down as (
    select
        *,
        plus_seconds(last_at, usual_seconds) as missed_at,
        max(last_at) over (partition by cluster) as cluster_last_at
    from metric_changes
    where metric = 'node_ready'
    qualify value = 0
)

select
    down.cluster,
    down.host,
    'k8s' as origin,
    down.first_at as started_at,
    -- Where the samples stop, what follows is unknown rather than down.
    case
        when seconds_between(down.last_at, next_at) <= down.gap_seconds then next_at
        when seconds_between(down.last_at, cluster_last_at) > down.gap_seconds then missed_at
        when taken_over_at is not null then missed_at
    end as ended_at,
    'down' as state,
    if(status.value = 2, 'NodeStatusUnknown', 'NodeNotReady') as reason,
    down.source
from down
left join metric_handovers using (cluster, host)
left join metric_states as status
    on status.metric = 'node_condition' and status.detail = 'Ready'
    and status.cluster = down.cluster and status.host = down.host and status.first_at = down.first_at
