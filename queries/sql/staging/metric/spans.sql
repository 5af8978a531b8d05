-- One row per unbroken span in which something was seen. `scope` says what, and `name` which one.
-- key: cluster, host
with sightings as (select * from metric_states where metric = 'sighting'),

seen as (
    select *, 'gpu' as scope, gpu_key as name from sightings where gpu_key is not null
    union all
    select *, 'host', null from sightings
    union all
    select *, 'exporter', null from metric_states where metric = 'sighting' or (metric = 'exporter_up' and value = 1)
    union all
    select *, 'node', null from metric_states where metric = 'node_ready'
    union all
    select *, 'cordon', null from metric_states where metric = 'node_cordoned'
),

marked as (
    select *, seconds_between(max(last_at) over earlier, first_at) > gap_seconds is not false as starts_span
    from seen
    window earlier as (
        partition by cluster, host, scope, name order by first_at rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(starts_span::int) over (partition by cluster, host, scope, name order by first_at) as number
    from marked
)

select
    cluster,
    host,
    scope,
    name,
    min(gpu_uuid) as gpu_uuid,
    min(gpu) as gpu,
    min(pci) as pci,
    min(first_at) as first_at,
    max(last_at) as last_at,
    min(usual_seconds) as usual_seconds,
    max(gap_seconds) as gap_seconds,
    min(source) as source
from numbered
group by cluster, host, scope, name, number
