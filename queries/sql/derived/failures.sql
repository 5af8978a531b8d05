-- One row per failure of a host, with the others that shared its cause. See failure_starts.sql.
-- window: failures
-- time: started_at
-- reads failure_starts: since started_at
-- reads watched_failures: since started_at
-- retained: select * replace (is_covered and started_at >= horizon() as is_covered) from derived.failures
--     where started_at >= horizon() or incident_id in (select incident_id from faults)
--     or failure_id in (select failure_id from failure_outages union select failure_id from failure_attempts)
-- Failures less than two minutes apart form a burst.
with bursts as (
    select *, sum(starts_burst::int) over (partition by cluster order by started_at) as burst
    from (
        select *, coalesce(seconds_between(lag(started_at)
            over (partition by cluster order by started_at, host), started_at) > 120, true) as starts_burst
        from failure_starts
    )
),

sized as (
    select
        bursts.*,
        -- One cause gives one symptom: unlike faults that merely coincide stay apart.
        count(distinct host) over (partition by cluster, burst, family) >= shared_from as is_shared,
        shared_from
    from bursts
    join fleet_sizes using (cluster)
)

select
    sized.* exclude (burst, is_shared, starts_burst, driver_version, is_covered),
    if(is_shared, first(failure_id order by started_at, host, failure_id) over in_event, null) as shared_event_id,
    if(is_shared, count(distinct host) over in_event, 1) as shared_hosts,
    driver_version,
    is_covered,
    failure_id in (select failure_id from watched_failures) as is_watched,
    min(started_at) over (partition by cluster, burst) as burst_started_at
from sized
window in_event as (partition by cluster, burst, is_shared)
order by cluster, started_at, host
