-- One row per time that a live host's GPU exporter fell silent, or lost series, for half an hour while its fleet's did not.
-- key: cluster
with spans as (
    select *, lead(first_at) over (partition by cluster, host, scope, name order by first_at) as back_at
    from metric_spans
    where scope in ('exporter', 'gpu')
),

states as (
    select
        cluster, host, gpu_key, gpu_uuid, pci, metric, value, first_at, last_at, gap_seconds, source,
        lead(first_at) over (partition by series_id order by first_at) as back_at
    from metric_states
    where metric in ('boot_time', 'node_ready')
        -- A link's series and the seconds spent throttled change at every sample, and add nothing.
        or metric in (select metric from metric_rules where shape in ('flag', 'lifetime') or event like 'ecc_%')
),

stops as (
    select *, plus_seconds(last_at, greatest(gap_seconds, 1800)) as occurred_at
    from (
        select 'exporter_silent' as kind, cluster, host, last_at, back_at, gap_seconds, source from spans where scope = 'exporter'
        union all by name
        select 'series_lost' as kind, * exclude (value, first_at) from states where gpu_key is not null
    )
    where coalesce(back_at > occurred_at, true)
),

-- Something else must go on throughout: the host's other exporters, or that GPU's other series.
witnessed as (
    select stop.*
    from stops as stop
    semi join (
        select cluster, host, null as gpu_key, first_at, last_at from states
        where metric = 'boot_time' or (metric = 'node_ready' and value = 1)
        union all
        select cluster, host, name, first_at, last_at from spans where scope = 'gpu'
    ) as witness
        on witness.cluster = stop.cluster and witness.host = stop.host and witness.gpu_key is not distinct from stop.gpu_key
        and witness.first_at <= stop.last_at and witness.last_at >= stop.occurred_at
),

by_host as (
    select
        cluster, host, kind, occurred_at, min(last_at) as not_before, min(source) as source,
        if(count(back_at) = count(*), max(back_at), null) as cleared_at,
        nullif(common_value(gpu_uuid), 'mixed') as gpu_uuid,
        nullif(common_value(pci), 'mixed') as pci,
        if(
            kind = 'exporter_silent',
            'the GPU exporter stopped while the host kept answering',
            string_agg(distinct metric, ', ' order by metric) || ' stopped while other series went on'
        ) as message
    from witnessed
    group by cluster, host, kind, occurred_at
),

sizes as (
    select cluster, moment, sum(sum(change)) over (partition by cluster order by moment) as reporting
    from (
        select cluster, unnest([first_at, plus_seconds(last_at, 1)]) as moment, unnest([1, -1]) as change
        from spans where scope = 'exporter'
    )
    group by cluster, moment
),

-- A scrape fails at once, and a new list of counters is rolled out over hours.
crowds as (
    select
        *,
        if(kind = 'exporter_silent', count(distinct host) over within_hour, count(distinct host) over within_day) as together
    from by_host
    window within_hour as (partition by cluster, kind order by epoch(occurred_at) range between 1800 preceding and 1800 following),
        within_day as (partition by cluster, kind order by epoch(occurred_at) range between 86400 preceding and 86400 following)
)

select crowds.* exclude (together)
from crowds
asof join sizes as fleet on fleet.cluster = crowds.cluster and crowds.occurred_at >= fleet.moment
where reporting > 0 and together <= greatest(1, least(reporting / 20, 3 + reporting / 200))
