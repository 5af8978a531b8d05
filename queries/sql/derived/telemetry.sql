-- One row per GPU, gauge and bucket of time.
-- window: telemetry
-- time: bucket_at
-- reads fact_metric_rollups: since bucket_at
with pieces as (
    select
        *,
        -- Overlapping input lands a sample both alone and within a larger piece.
        last_at <= max(last_at) over (
            partition by hash(cluster, host, gpu_uuid, gpu, pci, metric, scraper, bucket_at)
            order by first_at, samples desc
            rows between unbounded preceding and 1 preceding
        ) as is_repeat
    from fact_metric_rollups
)

select
    cluster,
    host,
    gpu_uuid,
    gpu,
    metric,
    bucket_at,
    min("min") as "min",
    round(sum(total) filter (is_repeat is not true) / sum(samples) filter (is_repeat is not true), 3) as mean,
    max("max") as "max",
    min(first_at) as first_at,
    max(last_at) as last_at
from pieces
group by all
order by cluster, host, metric, bucket_at, gpu, gpu_uuid
