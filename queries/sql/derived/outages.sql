-- One row per outage: a host's overlapping or touching records, merged. Planned ones merge apart, and so
-- do our own exclusions, so that neither they nor a fault are given the other's time.
-- key: cluster, host
-- retained: (ended_at < horizon()) is not true
with records as (
    select *, coalesce(ended_at, distant_future()) as until, family = 'excluded' as is_ours from outage_records
),

marked as (
    select *, coalesce(started_at > max(until) over earlier, true) as starts_outage
    from records
    window earlier as (
        partition by cluster, host, is_planned, is_ours order by started_at, until
        rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(starts_outage::int) over (partition by cluster, host, is_planned, is_ours order by started_at)
        as number
    from marked
),

merged as (
    select
        cluster,
        host,
        is_planned,
        is_ours,
        min(started_at) as started_at,
        nullif(max(until), distant_future()) as ended_at,
        count(*) as records,
        -- The earliest record that names a cause speaks for the outage, but a user's cannot hide the platform's.
        first(
            {'cause': cause, 'family': family, 'reason': reason, 'source': source, 'line': line}
            order by cause = 'unknown', cause = 'user', started_at, reason, cause, source, line
        ) as lead
    from numbered
    group by cluster, host, is_planned, is_ours, number
)

select
    stable_id([
        merged.cluster, merged.host, epoch_us(merged.started_at)::varchar, if(is_ours, 'excluded', is_planned::varchar)
    ]) as outage_id,
    merged.cluster,
    merged.host,
    merged.started_at,
    merged.ended_at,
    if(is_ours, 'excluded', lead.cause) as cause,
    lead.family,
    lead.reason,
    is_planned,
    records,
    driver.driver_version,
    lead.source,
    lead.line
from merged
asof left join driver_spans as driver
    on driver.cluster = merged.cluster and driver.host = merged.host
        and merged.started_at >= driver.started_at
order by merged.cluster, merged.host, merged.started_at
