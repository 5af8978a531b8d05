-- One row per host and metric: the usual time between samples, and the silence that counts as a gap.
-- window: metric_intervals
-- reads metric_intervals: by host, metric
with weighed as (
    select cluster, host, metric, step_seconds, coalesce(sum(microseconds) / 1e6 / nullif(step_seconds, 0), 0) as weight
    from metric_intervals
    group by cluster, host, metric, step_seconds
),

-- Missed samples make steps look longer and never shorter, so the shortest common one is the true one.
common as (
    select * from weighed qualify 4 * weight >= max(weight) over (partition by hash(cluster, host, metric))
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
