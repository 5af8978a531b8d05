-- The hosts whose kernel lines changed, from the start of that hour, since storms are told by the hour.
with changes as (
    select
        cluster, host,
        -- A GPU's serial number is shown on all its events.
        if(count(*) filter (occurred_at is null or kind in ('gpu_uuid', 'gpu_serial')) > 0, distant_past(),
            make_timestamptz((epoch_us(min(occurred_at)) - 120000000) // 3600000000 * 3600000000)) as since,
        min(clock_rank) as best_clock, max(clock_rank) as worst_clock, count(repeats) as wrappers
    from changed_fact_kernel_lines
    group by cluster, host
),

-- Lines in different envelopes may be copies of one another, however far apart their dates are.
bounded as (
    select
        cluster, changes.host,
        if(
            least(best_clock, min(clock_rank)) < greatest(worst_clock, max(clock_rank))
                or wrappers + count(repeats) > 0
                or count(kind) > count(occurred_at)
                or max(occurred_at) filter (kind = 'gpu_serial') >= since,
            distant_past(),
            since
        ) as since
    from changes
    left join fact_kernel_lines using (cluster, host)
    group by cluster, changes.host, since, best_clock, worst_clock, wrappers
),

-- So may a line that names no host, and any host's line with its text.
hostless as (
    select cluster, message from fact_kernel_lines where host is null
    union
    select cluster, message from changed_fact_kernel_lines where host is null
),

entangled as (
    select cluster, host from fact_kernel_lines semi join hostless using (cluster, message)
    union
    select cluster, host from changed_fact_kernel_lines semi join hostless using (cluster, message)
)

select cluster, host, min(since) as since
from (
    from bounded
    union all
    select *, distant_past() from entangled where cluster in (select cluster from (from entangled intersect select cluster, host from changes))
)
group by all
