-- One row per cluster: the span of everything known about it. What `record` stated is no part of that.
-- key: cluster
-- retained: select cluster, if(last_at >= horizon(), greatest(first_at, horizon()), null) as first_at, if(last_at
--     >= horizon(), last_at, null) as last_at, if(covered_to >= horizon(), greatest(covered_from, horizon()), null)
--     as covered_from, if(covered_to >= horizon(), covered_to, null) as covered_to from derived.clusters
with ends as (
    -- The two oldest and the two newest moments of each kind.
    select cluster, min(started_at, 2) as firsts, max(ended_at, 2) as lasts
    from coverage
    where subject != 'kernel' or started_at < ended_at
    group by cluster, subject
    union all
    -- A span stands by itself, unless one record can have made it.
    select cluster, [min(started_at), min(started_at)], [max(ended_at), max(ended_at)]
    from coverage
    where subject != 'jobs' and (started_at < ended_at or host is null)
    group by cluster
    union all
    select cluster, min(occurred_at, 2), max(occurred_at, 2) from events where kind != 'boot' group by all
    union all
    select cluster, min(moment, 2) filter (side = 'start'), max(moment, 2) filter (side = 'end')
    from (select cluster, side, unnest(list_distinct([first_at, last_at])) as moment from attempt_days)
    group by all
    union all
    select cluster, min(occurred_at, 2), max(occurred_at, 2) from all_node_changes group by all
    union all
    -- What is booked ahead says nothing about how far the data reaches.
    select cluster, min(started_at, 2), max(known_until(started_at, ended_at, booked_at), 2)
    from all_node_records
    where origin != 'reservation' and (started_at > booked_at) is not true
    group by all
    union all
    select distinct cluster, null, null from hosts
),

-- One record can show in several kinds, so a moment counts twice only if one kind has it twice.
moments as (
    select distinct cluster, is_last, unnest(pair) as moment, unnest([false, coalesce(pair[1] = pair[2], false)]) as is_repeat
    from (select cluster, unnest([false, true]) as is_last, unnest([firsts, lasts]) as pair from ends)
),

ranked as (
    select cluster, min(moment, 3) filter (not is_last) as firsts, max(moment, 3) filter (is_last) as lasts
    from moments
    group by cluster
),

covered as (
    select
        cluster, min(started_at) as seen_from, max(ended_at) as seen_to,
        min(started_at) filter (subject = 'state') as covered_from,
        max(ended_at) filter (subject = 'state') as covered_to
    from coverage
    group by cluster
)

select
    cluster,
    -- Of only two records, neither can be told to be the stray.
    coalesce(if(len(firsts) > 2 and is_stray(seconds_between(firsts[1], firsts[2])), firsts[2], firsts[1]), seen_from)
        as first_at,
    coalesce(if(len(lasts) > 2 and is_stray(seconds_between(lasts[2], lasts[1])), lasts[2], lasts[1]), seen_to)
        as last_at,
    covered_from,
    covered_to
from ranked
left join covered using (cluster)
order by cluster
