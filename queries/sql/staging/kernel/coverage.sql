-- One row per span in which a host's kernel log was seen. Logs up to an hour apart are one, as after rotation.
-- key: cluster, host
with logs as (
    select cluster, host, log_id, min(seen_at) as started_at, max(seen_at) as ended_at, min(source) as source
    from fact_kernel_edges
    group by all
),

marked_starts as (
    select *,
        coalesce(seconds_between(max(ended_at) over earlier, started_at) > 3600, true) as is_start
    from logs
    window earlier as (
        partition by cluster, host order by started_at, log_id rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(is_start::int) over (partition by cluster, host order by started_at, log_id) as span
    from marked_starts
)

select cluster, host, 'kernel' as subject, min(started_at) as started_at, max(ended_at) as ended_at,
    min(source) as source
from numbered
group by cluster, host, span
