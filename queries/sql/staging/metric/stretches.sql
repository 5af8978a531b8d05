-- One row per stretch of a series that was seen to hold one value. Stretches of two values never overlap.
-- reads fact_metric_runs: by host; since last_at
with runs as (
    select
        -- A fault starts a new series, labelled with its reason. Here it goes on from the healthy one.
        run.* replace (
            case when run.metric = 'health' then split_part(detail, '/', 1) when run.metric not like 'agent_%' then detail end
                as detail
        ),
        case
            when run.metric = 'health' and value > 0 then split_part(run.detail, '/', 2)
            when run.metric like 'agent_%' then run.detail
        end as reason,
        -- The agent cannot always read the UUID of a GPU that it has lost.
        if(run.metric like 'agent_%', coalesce(gpu, pci, gpu_uuid), coalesce(gpu_uuid, pci, gpu)) as gpu_key,
        usual_seconds,
        gap_seconds,
        sealed_until
    from fact_metric_runs as run
    left join sealed on sealed.cluster = run.cluster and sealed.host is not distinct from run.host
    join metric_cadence as cadence
        on cadence.cluster = run.cluster and cadence.host is not distinct from run.host and cadence.metric = run.metric
    where last_at >= coalesce(read_from, last_at)
),

numbered as materialized (
    select
        cluster, host, gpu_key, metric, detail, reason, value, gpu_uuid, gpu, pci, first_at, last_at, samples,
        step_seconds, usual_seconds, gap_seconds, source, sealed_until,
        hash(concat(cluster, '/', host, '/', gpu_key, '/', metric, '/', detail)) as series_id
    from runs
),

-- Most series hold one value, and need no sorting.
varied as (
    select series_id from numbered group by all having min(value) != max(value)
),

marked as (
    select *, first_at > max(last_at) over earlier is not false as is_clear
    from numbered
    semi join varied using (series_id)
    window earlier as (
        partition by series_id order by first_at, last_at rows between unbounded preceding and 1 preceding
    )
),

clumped as (
    select *, sum(is_clear::int) over (partition by series_id order by first_at) as clump from marked
),

-- Samples from other input may lie between those of a run, and a sparse run says nothing of the time between.
judged as materialized (
    select
        * exclude (is_clear, clump),
        min(value) over in_clump != max(value) over in_clump or step_seconds > gap_seconds as is_taken_apart
    from clumped
    window in_clump as (partition by series_id, clump)
    union all
    select *, step_seconds > gap_seconds from numbered anti join varied using (series_id)
),

taken_apart as (
    select
        *,
        plus_seconds(first_at, round(seconds_between(first_at, last_at) * position / greatest(samples - 1, 1), 3))
            as sample_at
    from (select *, unnest(range(samples)) as position from judged where is_taken_apart)
    qualify row_number() over (partition by series_id, sample_at order by value desc, reason, source) = 1
)

select * from judged where is_taken_apart is not true
union all
select * exclude (position, sample_at) replace (sample_at as first_at, sample_at as last_at) from taken_apart
