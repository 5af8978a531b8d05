-- One row per source and day on which attempts started, and on which they were last heard of.
-- extent: cluster, source, scheduler, side, day
select cluster, source, scheduler, side, epoch_us(moment) // 86400000000 as day,
    min(moment) as first_at, max(moment) as last_at
from (
    select
        cluster, source, scheduler,
        unnest(['start', 'end']) as side, unnest([started_at, coalesce(ended_at, started_at, submitted_at)]) as moment
    from all_attempts
)
where moment is not null
group by all
