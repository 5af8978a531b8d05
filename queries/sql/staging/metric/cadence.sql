-- One row per host and metric: the usual time between samples, and the silence that counts as a gap.
-- window: metric_steps
-- reads metric_steps: by host, metric
with weighed as (
    select cluster, host, metric, step_seconds, sum(weight) as weight
    from metric_steps
    group by cluster, host, metric, step_seconds
),

-- Missed samples make steps look longer and never shorter, so the shortest common one is the true one.
common as (
    select * from weighed qualify 4 * weight >= max(weight) over (partition by cluster, host, metric)
)

select
    cluster,
    host,
    metric,
    coalesce(min(step_seconds), 0)::double as usual_seconds,
    -- One missed scrape is no gap, nor is anything within Prometheus' own five minutes of look-back.
    least(greatest(2.5 * usual_seconds, 300), 86400) as gap_seconds
from common
group by cluster, host, metric
