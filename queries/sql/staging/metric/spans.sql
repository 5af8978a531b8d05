-- One row per unbroken span in which something was seen. `scope` says what, and `name` which one.
-- window: metric_states
-- time: last_at
-- carry: first_at to last_at
-- reads metric_states: by host; since last_at
with states as (
    select
        cluster, host, scope, if(scope = 'gpu', gpu_key, null) as name,
        if(scope = 'gpu', gpu_uuid, null) as gpu_uuid, if(scope = 'gpu', gpu, null) as gpu,
        if(scope = 'gpu', pci, null) as pci, first_at, last_at, usual_seconds, gap_seconds, source
    from metric_states
    join (
        values ('sighting', 'gpu'), ('sighting', 'host'), ('sighting', 'exporter'), ('exporter_up', 'exporter'),
            ('node_ready', 'node'), ('node_cordoned', 'cordon')
    ) as scopes (metric, scope) using (metric)
    where (scope != 'gpu' or gpu_key is not null) and (metric != 'exporter_up' or value = 1)
),

seen as materialized (
    select *, hash(concat(cluster, '/', host, '/', scope, '/', name)) as subject_id
    from (from states union all by name from carried)
),

-- Most were seen throughout, and need no sorting.
broken as (
    select subject_id from seen group by all having seconds_between(min(last_at), max(first_at)) > min(gap_seconds)
),

marked as (
    select *, seconds_between(max(last_at) over earlier, first_at) > gap_seconds is not false as starts_span
    from seen
    semi join broken using (subject_id)
    window earlier as (partition by subject_id order by first_at rows between unbounded preceding and 1 preceding)
),

numbered as (
    select *, sum(starts_span::int) over (partition by subject_id order by first_at) as number from marked
    union all by name
    from seen anti join broken using (subject_id)
)

select
    cluster, host, scope, name,
    min(gpu_uuid) as gpu_uuid,
    min(gpu) as gpu,
    min(pci) as pci,
    min(first_at) as first_at,
    max(last_at) as last_at,
    min(usual_seconds) as usual_seconds,
    max(gap_seconds) as gap_seconds,
    first_source(source, first_at) as source
from numbered
group by cluster, host, scope, name, number
