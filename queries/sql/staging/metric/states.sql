-- One row per unbroken span in which a series held one value. A gap in the samples starts a new row.
-- window: metric_states
-- time: last_at
-- carry: first_at to last_at
with unsealed as (
    select stretch.* replace (greatest(first_at, sealed_until) as first_at)
    from metric_stretches as stretch
    left join sealed on sealed.cluster = stretch.cluster and sealed.host is not distinct from stretch.host
    where last_at >= coalesce(sealed_until, last_at)
),

marked as (
    select
        *,
        (value, reason) is distinct from (lag(value) over in_order, lag(reason) over in_order)
        or seconds_between(max(last_at) over (in_order rows between unbounded preceding and 1 preceding), first_at)
            > gap_seconds as starts_state
    from (from unsealed union all by name from carried)
    window in_order as (partition by series_id order by first_at, last_at)
),

numbered as (
    select *, sum(starts_state::int) over (partition by series_id order by first_at, last_at) as number from marked
)

select
    series_id,
    cluster,
    host,
    gpu_key,
    metric,
    detail,
    reason,
    value,
    usual_seconds,
    gap_seconds,
    min(gpu_uuid) as gpu_uuid,
    min(gpu) as gpu,
    min(pci) as pci,
    min(first_at) as first_at,
    max(last_at) as last_at,
    first(source order by first_at, source) as source
from numbered
group by series_id, number, cluster, host, gpu_key, metric, detail, reason, value, usual_seconds, gap_seconds
