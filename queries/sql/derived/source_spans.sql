-- One row per source and cluster: the span of what it gave, and the gaps in what it says it could see.
-- A fact that several sources gave counts for only one of them.
-- key: cluster
with moments as (
    select cluster, source, min(started_at) as first_at, max(ended_at) as last_at from all_coverage group by all
    union all
    select cluster, source, min(occurred_at), max(occurred_at) from events
    where kind != 'boot' and origin != 'jobs' group by all
    union all
    select cluster, source, min(first_at), max(last_at) from attempt_days group by all
    union all
    select cluster, source, min(occurred_at), max(occurred_at) from all_node_changes group by all
    union all
    select cluster, source, min(started_at), max(known_until(started_at, ended_at, booked_at))
    from all_node_records where origin != 'reservation' and (started_at > booked_at) is not true group by all
),

silences as (
    select cluster, source, seconds_between(max(ended_at) over earlier, started_at) as gap_seconds
    from all_coverage
    window earlier as (
        partition by cluster, source order by started_at, ended_at rows between unbounded preceding and 1 preceding
    )
),

gaps as (
    select cluster, source, count(*) as gaps, max(gap_seconds) as longest_gap_seconds
    from silences
    where is_gap(gap_seconds)
    group by all
)

select cluster, source, min(first_at) as first_at, max(last_at) as last_at, coalesce(gaps, 0) as gaps, longest_gap_seconds
from moments
left join gaps using (cluster, source)
group by all
