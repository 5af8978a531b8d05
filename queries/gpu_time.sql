-- What lay on each host's time in a scope. gpu_time.py fills in the braces, and reads one part at a time.
with repeats as (
    select failure_id, family, coalesce(shared_event_id is null and started_at > first_at, false) as is_repeat
    from failures
    left join (
        select cluster, host, min(started_at) as first_at from failures
        where shared_event_id is null and {in_period}
        group by all
    ) using (cluster, host)
),

own as materialized (
    select
        cluster, host, hash(cluster, host) as host_key, started_at as from_at, ended_at as to_at, state, cause,
        outage_id, gpus * {units} as units
    from {host_time}
),

spans as (
    select host_key, from_at, to_at, units, state, false as is_repeat from own
    where state not in ('down', 'draining', 'faulty')
    union all by name
    select
        host_key, from_at, to_at, units, state, own.cause, coalesce(repeats.family, outage.family) as family,
        coalesce(is_repeat, false) as is_repeat, plus_seconds(outage.started_at, $long_outage) as late_from
    from own
    left join outages as outage using (outage_id)
    left join (select outage_id, failure_id from failure_outages) using (outage_id)
    left join repeats using (failure_id)
    where state = 'down'
    union all by name
    select
        host_key, from_at, to_at, units, state, if(is_planned, 'maintenance', family) as family, false as is_repeat,
        plus_seconds(requested_at, $long_drain) as late_from
    from (from own where state = 'draining') as span
    left join drains on drains.cluster = span.cluster and drains.host = span.host and requested_at <= from_at
        and from_at < coalesce(drained_at, returned_at, distant_future())
    qualify row_number() over (partition by host_key, from_at order by requested_at desc) = 1
    union all by name
    select host_key, from_at, to_at, units, state, faults.cause, family, false as is_repeat
    from (from own where state = 'faulty') as span
    left join faults on faults.cluster = span.cluster and faults.host = span.host and started_at <= from_at
        and from_at < coalesce(ended_at, distant_future())
    -- Of several open faults, the newest.
    qualify row_number() over (partition by host_key, from_at order by started_at desc, incident_id) = 1
),

job_coverage as (from coverage where subject = 'jobs' and coalesce(cluster = $cluster, true)),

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
stays as (
    select
        hash(cluster, host) as host_key, attempt_id, round(gpus * {units})::bigint as units, started_at as from_at,
        coalesce(ended_at, job_ended_at, heard_at, started_at) as to_at
    from placements
    left join (select cluster, max(ended_at) as heard_at from job_coverage group by all) using (cluster)
    where gpus is distinct from 0 and started_at < {until} and (ended_at is null or ended_at > {since})
        and from_at < to_at and coalesce(cluster = $cluster, true)
),

covered as (
    select hash(cluster, host) as host_key, started_at as from_at, ended_at as to_at
    from (
        select cluster, host, started_at, ended_at from job_coverage where host is not null
        union all
        select cluster, hosts.host, started_at, ended_at from (from job_coverage where host is null) join hosts using (cluster)
    )
    where from_at < {until} and to_at > {since}
)
