-- One row per node that the Kubernetes API reported after its series had ended.
-- What the series left open must not run on through the API's account of the node.
-- key: cluster, host
with ends as (
    select cluster, host, max(last_at) as last_at, max(gap_seconds) as gap_seconds
    from metric_spans
    where scope in ('node', 'cordon')
    group by all
)

select cluster, host, min(observed_at) as taken_over_at
from ends
join k8s_node_views using (cluster, host)
where seconds_between(last_at, observed_at) > gap_seconds
group by all
