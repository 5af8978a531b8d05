-- One row per unbroken span in which a series held one value. A gap in the samples starts a new row.
-- window: metric_states
-- time: last_at
-- carry: first_at to last_at
with pieces as materialized (
    select * replace (greatest(first_at, sealed_until) as first_at) from metric_stretches
    where last_at >= coalesce(sealed_until, last_at)
    union all by name
    from carried
),

-- Most series simply go on, and need no sorting.
broken as (
    select series_id
    from pieces
    group by all
    having min(value) != max(value) or count(reason) > 0 or seconds_between(min(last_at), max(first_at)) > min(gap_seconds)
),

marked as (
    select
        *,
        (value, reason) is distinct from (lag(value) over in_order, lag(reason) over in_order)
        or seconds_between(max(last_at) over (in_order rows between unbounded preceding and 1 preceding), first_at)
            > gap_seconds as starts_state
    from pieces
    semi join broken using (series_id)
    window in_order as (partition by series_id order by first_at, last_at)
),

numbered as (
    select *, sum(starts_state::int) over (partition by series_id order by first_at, last_at) as number from marked
    union all by name
    from pieces anti join broken using (series_id)
)

select
    series_id, cluster, host, gpu_key, metric, detail, reason, value, usual_seconds, gap_seconds,
    min(gpu_uuid) as gpu_uuid, min(gpu) as gpu, min(pci) as pci,
    min(first_at) as first_at,
    max(last_at) as last_at,
    first_source(source, first_at) as source
from numbered
group by series_id, number, cluster, host, gpu_key, metric, detail, reason, value, usual_seconds, gap_seconds
