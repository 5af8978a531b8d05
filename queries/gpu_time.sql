-- One row per stretch of a host's time in a scope: a span of one state, a job's stay, the part of a stay that was
-- lost, or the coverage of job records. gpu_time.py fills in the braces.
with repeats as (
    select
        failure_id, family,
        shared_event_id is null and started_at > min(started_at) filter (shared_event_id is null and {in_period})
            over (partition by cluster, host) as is_repeat
    from failures
),

spans as materialized (
    select
        hash(span.cluster, span.host) as host_key, span.cluster, span.host,
        span.started_at as from_at, span.ended_at as to_at, span.state, span.gpus * {units} as units,
        case span.state when 'down' then span.cause when 'faulty' then fault.cause end as cause,
        case span.state
            when 'down' then coalesce(repeats.family, outage.family)
            when 'faulty' then fault.family
            when 'draining' then if(drain.is_planned, 'maintenance', drain.family)
        end as family,
        coalesce(span.state = 'down' and repeats.is_repeat, false) as is_repeat,
        case span.state
            when 'down' then plus_seconds(outage.started_at, $long_outage)
            when 'draining' then plus_seconds(drain.requested_at, $long_drain)
        end as late_from
    from {host_time} as span
    left join outages as outage using (outage_id)
    left join (select outage_id, failure_id from failure_outages) using (outage_id)
    left join repeats using (failure_id)
    asof left join (from drains where requested_at is not null) as drain
        on drain.cluster = span.cluster and drain.host = span.host and span.started_at >= drain.requested_at
    left join faults as fault
        on fault.cluster = span.cluster and fault.host = span.host
            and fault.started_at <= span.started_at and span.started_at < coalesce(fault.ended_at, distant_future())
    -- Of several open faults, the newest.
    qualify row_number() over (partition by host_key, from_at order by fault.started_at desc, fault.incident_id) = 1
),

fleet as (
    select host_key, cluster, host, min(from_at) as opens_at, max(to_at) as closes_at from spans group by all
),

job_coverage as (from coverage where subject = 'jobs'),

losses as (
    select
        job.attempt_id, job.cause, is_loss_assumed, lost_seconds,
        -- Application Xids are the platform's only where they follow one GPU.
        coalesce(repeats.family, if(incident.family = 'application', 'gpu', incident.family)) as family,
        coalesce(repeats.is_repeat, false) as is_repeat,
        job.rule in ('unrepaired_fault', 'black_hole') as is_unrepaired,
        plus_seconds(job.ended_at, -lost_seconds) as lost_from
    from {jobs} as job
    left join (select attempt_id, min(failure_id) as failure_id from failure_attempts group by all) using (attempt_id)
    left join repeats using (failure_id)
    left join incidents as incident using (incident_id)
    where outcome = 'failed' and lost_seconds > 0 and job.ended_at > {since} and job.started_at < {until}
),

-- Work with no end on record is known to run only as far as the job records go.
stays as materialized (
    select
        host_key, attempt_id, round(gpus * {units})::bigint as units,
        greatest(started_at, opens_at) as from_at,
        least(coalesce(ended_at, job_ended_at, heard_at, started_at), closes_at) as to_at
    from placements
    join fleet using (cluster, host)
    left join (select cluster, max(ended_at) as heard_at from job_coverage group by all) using (cluster)
    where gpus is distinct from 0 and started_at < {until} and (ended_at is null or ended_at > {since})
        and from_at < to_at
)

select 'span' as layer, * exclude (cluster, host) from spans
union all by name
select 'stay' as layer, * exclude (attempt_id) from stays
union all by name
select 'loss' as layer, stays.* exclude (attempt_id) replace (greatest(from_at, lost_from) as from_at),
    losses.* exclude (attempt_id, lost_from)
from stays join losses using (attempt_id)
where lost_from < to_at and units is not null
union all by name
select 'coverage' as layer, host_key, started_at as from_at, ended_at as to_at
from fleet join job_coverage using (cluster, host)
union all by name
select 'coverage' as layer, host_key, started_at as from_at, ended_at as to_at
from fleet join (from job_coverage where host is null and ended_at > {since}) using (cluster)
