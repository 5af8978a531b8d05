-- One row per host and metric: the usual time between samples, and the silence that counts as a gap.
with runs as (
    select
        *,
        seconds_between(
            lag(last_at) over (
                partition by cluster, host, gpu_uuid, gpu, pci, metric, scraper, if(metric = 'sighting', null, detail)
                order by first_at, last_at
            ),
            first_at
        ) as pause_seconds
    from fact_metric_runs
),

steps as (
    select cluster, host, metric, step_seconds, samples - 1 as weight from runs
    union all
    select cluster, host, metric, round(pause_seconds), 1 from runs where pause_seconds > 0
),

weighed as (
    select cluster, host, metric, step_seconds, sum(weight) as weight
    from steps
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
    coalesce(min(step_seconds), 0) as usual_seconds,
    -- One missed scrape is no gap, nor is anything within Prometheus' own five minutes of look-back.
    least(greatest(2.5 * usual_seconds, 300), 86400) as gap_seconds
from common
group by cluster, host, metric
