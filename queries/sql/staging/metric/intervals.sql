-- One row per series and interval between its samples, with the time that passed at that interval.
-- window: metric_intervals
-- carry: last_at to last_at
-- reads fact_metric_runs: by host, metric; since last_at
with runs as (
    select
        cluster, host, metric, series_key(gpu_uuid, gpu, pci, metric, scraper, detail) as series,
        step_seconds, first_at, last_at, null::bigint as microseconds
    from fact_metric_runs
    union all by name
    from carried
),

followed as (
    select
        *,
        max(last_at) over (
            partition by hash(cluster, host, metric, series) order by first_at nulls first, last_at, step_seconds
            rows between unbounded preceding and 1 preceding
        ) as earlier_at
    from runs
)

select cluster, host, metric, series, step_seconds, sum(microseconds)::bigint as microseconds, max(last_at) as last_at
from (
    select
        cluster, host, metric, series, step_seconds, last_at,
        coalesce(microseconds, greatest(epoch_us(last_at) - epoch_us(greatest(first_at, earlier_at)), 0)) as microseconds
    from followed
    union all
    select
        cluster, host, metric, series, round(seconds_between(earlier_at, first_at))::bigint, first_at,
        epoch_us(first_at) - epoch_us(earlier_at)
    from followed
    where first_at > earlier_at
)
group by all
