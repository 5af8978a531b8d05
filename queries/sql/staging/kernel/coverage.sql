-- One row per span in which a host's kernel log was seen. Logs up to an hour apart are one, as after rotation.
-- window: kernel_coverage
-- time: ended_at
-- carry: started_at to ended_at
-- reads fact_kernel_edges: by host; since seen_at
with logs as (
    select
        cluster, host,
        -- A log's two edges come and go together, so an end that has no start here has it in the sealed time.
        coalesce(if(count_if(is_last) > count_if(not is_last), sealed_until, null), min(seen_at)) as started_at,
        max(seen_at) as ended_at, min(source) as source
    from fact_kernel_edges
    left join sealed using (cluster, host)
    where seen_at >= coalesce(sealed_until, seen_at)
    group by cluster, host, log_id, sealed_until
),

marked_starts as (
    select *, coalesce(seconds_between(max(ended_at) over earlier, started_at) > 3600, true) as is_start
    from (from logs union all by name from carried)
    window earlier as (
        partition by hash(cluster, host) order by started_at rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(is_start::int) over (partition by hash(cluster, host) order by started_at) as span from marked_starts
)

select cluster, host, 'kernel' as subject, min(started_at) as started_at, max(ended_at) as ended_at,
    first_source(source, started_at) as source
from numbered
group by cluster, host, span
