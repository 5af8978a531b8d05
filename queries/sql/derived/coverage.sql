-- One row per unbroken span in which a subject was observed, for one host or (null) a whole cluster.
with list_spans as (
    -- A list may book work ahead, which says nothing about the time until then.
    select cluster, min(started_at) as started_at, max(if(ended_at <= now(), ended_at, started_at)) as ended_at
    from all_node_records
    where origin = 'list' and started_at <= now()
    group by cluster
),

spans as (
    select cluster, host, subject, started_at, ended_at from all_coverage
    union all
    -- An outage list covers the inventory's service span, or else its own first to last record.
    -- A retirement that is still to come covers nothing yet.
    select
        cluster,
        host,
        'state',
        coalesce(inventory.in_service_from, list_spans.started_at),
        case when inventory.in_service_to <= now() then inventory.in_service_to else list_spans.ended_at end
    from list_spans
    join hosts using (cluster)
    left join (select * from all_host_facts where origin = 'inventory') as inventory using (cluster, host)
    where hosts.is_listed
),

marked as (
    select *, coalesce(started_at > max(ended_at) over earlier, true) as starts_span
    from spans
    where ended_at >= started_at
    window earlier as (
        partition by cluster, host, subject order by started_at, ended_at
        rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(starts_span::int) over (partition by cluster, host, subject order by started_at) as span
    from marked
)

select cluster, host, subject, min(started_at) as started_at, max(ended_at) as ended_at
from numbered
group by cluster, host, subject, span
