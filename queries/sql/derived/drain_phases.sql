-- One row per drain, with the length of each phase and the GPU time that sat idle behind it.
-- key: cluster, host
-- retained: (returned_at < horizon()) is not true
with numbered as materialized (
    select row_number() over () as drain_id, * from drain_waits
),

-- The first fatal fault since the host last came back, and within a day of the request.
detected as (
    select drain_id, min(incident.started_at) as faulted_at
    from numbered
    join incidents as incident using (cluster, host)
    where incident.is_fatal
        and whole_second(incident.started_at) <= requested_at
        and incident.started_at >= greatest(last_returned_at, plus_seconds(requested_at, -86400))
    group by all
),

-- The last boot ends the repair; the rest is checking and waiting for someone to resume the host.
repaired as (
    select drain_id, max(booted_at) as repaired_at
    from numbered
    join reboots using (cluster, host)
    where booted_at between drained_at and returned_at
    group by all
),

in_use as (
    select
        drain_id,
        if(
            count(gpus) = count(*),
            sum(gpus * overlap_seconds(requested_at, waited_until, started_at, ended_at)),
            null
        ) as gpu_seconds
    from numbered
    join drain_placements using (cluster, host)
    where started_at < waited_until and coalesce(ended_at, distant_future()) > requested_at
    group by all
)

select
    numbered.* exclude (drain_id, last_returned_at),
    seconds_between(requested_at, waited_until) as waited_seconds,
    seconds_between(whole_second(faulted_at), requested_at) as detect_seconds,
    seconds_between(drained_at, repaired_at) as repair_seconds,
    seconds_between(repaired_at, returned_at) as return_seconds,
    if(in_use.gpu_seconds is null or hosts.gpus is null, null,
        greatest(0, hosts.gpus * waited_seconds - in_use.gpu_seconds) / 3600)
        as stranded_gpu_hours,
    attempt.time_limit_seconds,
    driver.driver_version
from numbered
left join detected using (drain_id)
left join repaired using (drain_id)
left join in_use using (drain_id)
left join hosts using (cluster, host)
left join (select distinct attempt_id, time_limit_seconds from drain_placements) as attempt
    on attempt.attempt_id = numbered.blocking_attempt_id
asof left join driver_spans as driver
    on driver.cluster = numbered.cluster
    and driver.host = numbered.host
    and coalesce(numbered.requested_at, numbered.drained_at) >= driver.started_at
