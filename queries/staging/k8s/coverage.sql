-- One row per span that saved files cover; a live watch lands its own.
-- A kubelet reports every five minutes, so observations up to ten minutes apart are taken as unbroken.
with moments as (
    select cluster, host, 'nodes' as kind, observed_at, source from k8s_node_views where via != 'server' and not is_joining
    union all
    select cluster, null, 'pods', stamped_at, source from fact_k8s_pods where via = 'stream'
    union all
    select distinct cluster, null, 'pods', listed_at, source from fact_k8s_pod_listings where namespace is not null
),

marked as (
    select
        *,
        coalesce(seconds_between(lag(observed_at) over (partition by cluster, kind order by observed_at), observed_at) > 600, true)
            as starts_span
    from moments
),

numbered as (
    select *, sum(starts_span::int) over (partition by cluster, kind order by observed_at) as span from marked
),

spans as (
    select
        cluster, host, kind,
        min(observed_at) as started_at,
        max(max(observed_at)) over (partition by cluster, kind, span) as ended_at,
        min(source) as source
    from numbered
    group by cluster, host, kind, span
)

select cluster, host, unnest(if(kind = 'nodes', ['state', 'drains'], ['jobs'])) as subject, started_at, ended_at, source
from spans
