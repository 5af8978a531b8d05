-- The metrics of hosts that have new samples. Counts go on from where they stood, unless the past changed.
with changes as (
    select cluster, host, metric, min(first_at) as first_at, bool_and(is_added) as only_grew
    from changed_fact_metric_runs
    group by all
)

select
    changes.cluster, changes.host, changes.metric,
    if(only_grew and (max(last_at) < first_at) is not false, first_at, distant_past()) as since,
    since as sealed_until
from changes
left join stored_metric_steps as counted
    on counted.cluster = changes.cluster and counted.host is not distinct from changes.host
    and counted.metric = changes.metric
group by changes.cluster, changes.host, changes.metric, only_grew, first_at
