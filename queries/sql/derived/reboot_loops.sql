-- One row per loop: more than two reboots of a host within 90 minutes. Overlapping runs are one loop.
-- key: cluster, host
-- retained: ended_at >= horizon()
with triples as (
    select cluster, host, lag(booted_at, 2) over in_order as started_at, booted_at as ended_at
    from reboots
    window in_order as (partition by cluster, host order by booted_at)
    qualify seconds_between(started_at, ended_at) <= 90 * 60
),

marked as (
    select *, coalesce(started_at > lag(ended_at) over (partition by cluster, host order by ended_at),
        true) as starts_loop
    from triples
),

numbered as (
    select *, sum(starts_loop::int) over (partition by cluster, host order by ended_at) as number from marked
),

loops as (
    select cluster, host, min(started_at) as started_at, max(ended_at) as ended_at
    from numbered
    group by cluster, host, number
)

select loops.*, count(*) as reboots
from loops
join reboots using (cluster, host)
where booted_at between started_at and ended_at
group by all
