-- One row per failure of a host: an unplanned outage or a fatal incident. An incident, the drain that
-- it led to and the outage that followed are one failure, dated and named by whichever came first.
-- Nothing here depends on what happened after a failure began, so that a backtest cannot peek.
with taken_out as (
    -- A drain is the moment that the host was given up on, though its outage starts later.
    select
        record.cluster, record.host, least(drain.requested_at, record.started_at) as started_at,
        coalesce(record.ended_at, distant_future()) as until,
        record.cause, record.family, record.reason, null::bigint as incident_id, record.started_at as known_at
    from outage_records as record
    left join drains as drain
        on drain.cluster = record.cluster and drain.host = record.host
            and drain.drained_at = record.started_at
    -- Our own exclusions must not feed themselves.
    where not record.is_planned and record.family != 'excluded' and record.cause != 'user' and not record.is_resumed
),

signs as (
    select * exclude (started_at), started_at as opens_at from taken_out
    union all by name
    select
        cluster, host, started_at as opens_at, started_at as known_at, last_event_at as until,
        cause, family, incident_id, code, gpu_uuid, pci,
        event_name(kind, code) || ': ' || meaning as reason
    from incidents
    where is_fatal
),

-- An outage within an hour of an incident, or any time before its repair, is that incident's.
-- So is an incident within two hours of it and before its repair: each health check logs a dead GPU anew.
with_fault as (
    select signs.*, fault.ended_at as repaired_at, fault.incident_id is not null as needed_repair
    from signs
    left join faults as fault using (incident_id)
),

marked as (
    select
        *,
        case
            when incident_id is not null then known_at > max(
                case
                    when incident_id is null then until
                    when needed_repair then least(repaired_at, plus_seconds(until, 7200))
                end
            ) over earlier
            else opens_at > max(
                case
                    when incident_id is null then until
                    when needed_repair then greatest(coalesce(repaired_at, distant_future()),
                        plus_seconds(until, 3600))
                    else plus_seconds(until, 3600)
                end
            ) over earlier
        end is not false as starts_failure
    from with_fault
    window earlier as (
        partition by cluster, host order by known_at, incident_id, until, reason
        rows between unbounded preceding and 1 preceding
    )
),

firsts as (
    select cluster, host, known_at as started_at, cause, family, reason, incident_id, code, gpu_uuid, pci
    from marked
    where starts_failure
),

-- Failures less than two minutes apart form a burst.
bursts as (
    select *, sum(starts_burst::int) over (partition by cluster order by started_at) as burst
    from (
        select *, coalesce(seconds_between(lag(started_at)
            over (partition by cluster order by started_at, host), started_at) > 120, true) as starts_burst
        from firsts
    )
),

-- In a large fleet a few failures coincide by chance, so the bar rises with its size.
fleet_sizes as (
    select cluster, greatest(4, ceil(count(*) / 1000)) as shared_from from hosts group by cluster
),

sized as (
    select
        row_number() over (order by cluster, started_at, host) as failure_id,
        bursts.*,
        -- One cause gives one symptom: unlike faults that merely coincide stay apart.
        count(distinct host) over (partition by cluster, burst, family) >= shared_from as is_shared,
        shared_from
    from bursts
    join fleet_sizes using (cluster)
)

select
    sized.* exclude (burst, is_shared),
    if(is_shared, min(failure_id) over in_event, null) as shared_event_id,
    if(is_shared, count(distinct sized.host) over in_event, 1) as shared_hosts,
    span.driver_version,
    -- The host's state was being observed, so there is exposure to set this failure against.
    coalesce(span.state != 'unknown' and sized.started_at < span.ended_at, false) as is_covered,
    -- A warning before it would have been seen.
    exists (
        from coverage
        where coverage.cluster = sized.cluster
            and coverage.host = sized.host
            and coverage.subject in ('kernel', 'metrics')
            and coverage.started_at < sized.started_at
            and coverage.ended_at >= plus_seconds(sized.started_at, -3600)
    ) as is_watched
from sized
asof left join host_time as span
    on span.cluster = sized.cluster and span.host = sized.host and sized.started_at >= span.started_at
window in_event as (partition by sized.cluster, burst, is_shared)
order by failure_id
