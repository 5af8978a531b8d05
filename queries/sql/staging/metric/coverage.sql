-- One row per unbroken span of a host's samples, for each question that they can answer.
-- key: cluster
with pods as (
    select cluster, min(first_at) as first_at, max(last_at) as last_at
    from metric_states
    where metric = 'pod_gpus'
    group by all
)

select
    cluster,
    host,
    case scope when 'host' then 'metrics' when 'node' then 'state' else 'drains' end as subject,
    first_at as started_at,
    last_at as ended_at,
    source
from metric_spans
where scope in ('host', 'node', 'cordon')
union all
select span.cluster, host, 'jobs', span.first_at, span.last_at, source
from metric_spans as span
join pods on pods.cluster = span.cluster and pods.first_at <= span.last_at and span.first_at <= pods.last_at
where scope = 'node'
