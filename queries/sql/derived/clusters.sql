-- One row per cluster: the span of everything known about it.
with moments as (
    select cluster, min(started_at) as first_at, max(ended_at) as last_at from coverage group by all
    union all
    select cluster, min(occurred_at), max(occurred_at) from events where kind != 'boot' group by all
    union all
    select cluster, min(started_at), max(coalesce(ended_at, started_at, submitted_at))
    from all_attempts group by all
    union all
    select cluster, min(occurred_at), max(occurred_at) from all_node_changes group by all
    union all
    -- Reservations are booked ahead, so they say nothing about how far the data reaches. Lists may be too.
    select cluster, min(started_at), max(if(origin != 'list' or ended_at <= now(), coalesce(ended_at, started_at), started_at))
    from all_node_records
    where origin != 'reservation' and (origin != 'list' or started_at <= now())
    group by all
    union all
    select distinct cluster, null, null from hosts
),

covered as (
    select cluster, min(started_at) as covered_from, max(ended_at) as covered_to
    from coverage
    where subject = 'state'
    group by cluster
)

select cluster, min(first_at) as first_at, max(last_at) as last_at, covered_from, covered_to
from moments
left join covered using (cluster)
group by all
order by cluster
