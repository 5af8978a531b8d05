-- One row per cordon or uncordon of a Kubernetes node.
-- key: cluster, host
select
    cluster,
    host,
    'k8s' as origin,
    first_at as occurred_at,
    if(value > 0, 'drain', 'up') as state,
    if(value > 0, 'cordoned', null) as reason,
    case
        when value = 0 then 'uncordoned'
        when previous_at is null then 'already cordoned at the first sample'
        else 'cordoned'
    end as message,
    source
from metric_changes
where metric = 'node_cordoned' and (value > 0 or previous_value > 0)
union all
-- The API reports cordons and their ends, but is silent on a node that it only ever saw in service.
select cluster, host, 'k8s', taken_over_at, 'up', null, 'found in service', change.source
from metric_changes as change
join metric_handovers as handover using (cluster, host)
where metric = 'node_cordoned' and value > 0 and next_at is null
    and not exists (
        from k8s_node_spans as span
        where span.subject = 'hold' and span.cluster = handover.cluster and span.host = handover.host
            and span.started_at <= taken_over_at and coalesce(span.ended_at, distant_future()) >= change.last_at
    )
