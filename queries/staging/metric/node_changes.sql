-- One row per cordon or uncordon of a Kubernetes node.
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
