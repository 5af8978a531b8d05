-- One row per series and time between its samples, with how often that occurred.
-- window: metric_steps
-- carry: last_at to last_at
-- reads fact_metric_runs: by host, metric; since first_at
with runs as (
    select
        cluster, host, metric, step_seconds, samples - 1 as weight, first_at, last_at,
        hash(gpu_uuid, gpu, pci, scraper, if(metric = 'sighting', null, detail)) as series
    from fact_metric_runs
    union all by name
    from carried
),

paused as (
    select *, seconds_between(max(last_at) over earlier, first_at) as pause_seconds
    from runs
    window earlier as (
        partition by cluster, host, metric, series order by first_at nulls first, last_at
        rows between unbounded preceding and 1 preceding
    )
)

select cluster, host, metric, series, step_seconds, sum(weight)::bigint as weight, max(last_at) as last_at
from (
    select cluster, host, metric, series, step_seconds, weight, last_at from paused
    union all
    select cluster, host, metric, series, round(pause_seconds)::bigint, 1, last_at from paused where pause_seconds > 0
)
group by all
