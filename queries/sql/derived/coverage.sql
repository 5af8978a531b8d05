-- One row per unbroken span in which a subject was observed, for one host or (null) a whole cluster.
-- key: cluster
-- retained: select * replace (greatest(started_at, horizon()) as started_at) from derived.coverage where ended_at
--     >= horizon()
with list_ends as (
    -- A list may book work ahead, which says nothing about the time until then.
    select
        cluster, count(distinct started_at) as starts, min(started_at, 2) as firsts,
        max(known_until(started_at, ended_at, booked_at), 2) as lasts
    from all_node_records
    where origin = 'list' and (started_at > booked_at) is not true
    group by cluster
),

-- A list may be quiet for months, but of ten records or more, one is not further off than the rest are long.
list_spans as (
    select
        cluster,
        if(starts >= 10 and is_stray(early) and early > rest, firsts[2], firsts[1]) as started_at,
        if(starts >= 10 and is_stray(late) and late > rest, lasts[2], lasts[1]) as ended_at
    from (
        select *, seconds_between(firsts[1], firsts[2]) as early, seconds_between(firsts[2], lasts[2]) as rest,
            seconds_between(lasts[2], lasts[1]) as late
        from list_ends
    )
),

inventory as (
    select cluster, host, min(in_service_from) as in_service_from, max(in_service_to) as in_service_to,
        max(observed_at) as observed_at
    from all_host_facts
    where origin = 'inventory'
    group by all
),

spans as (
    select cluster, host, subject, started_at, ended_at from all_coverage
    union all
    -- An outage list covers the inventory's service span, or else its own first to last record.
    -- A retirement that was still to come when the inventory was written covers nothing.
    select
        cluster,
        host,
        'state',
        coalesce(inventory.in_service_from, list_spans.started_at),
        coalesce(if(inventory.in_service_to > observed_at, null, inventory.in_service_to), list_spans.ended_at)
    from list_spans
    join hosts using (cluster)
    left join inventory using (cluster, host)
    where hosts.is_listed
),

marked as (
    select *, coalesce(started_at > max(ended_at) over earlier, true) as starts_span
    from spans
    where ended_at >= started_at
    window earlier as (
        partition by hash(cluster, host, subject) order by started_at, ended_at
        rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(starts_span::int) over (partition by hash(cluster, host, subject) order by started_at) as span
    from marked
)

select cluster, host, subject, min(started_at) as started_at, max(ended_at) as ended_at
from numbered
group by cluster, host, subject, span
