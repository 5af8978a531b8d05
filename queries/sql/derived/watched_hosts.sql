-- One row per host of the fleet: from when it was known, and from when a failure of it would have been seen.
-- key: cluster
-- retained: select * replace (if(watched_from < horizon(), horizon(), watched_from) as watched_from) from
--     derived.watched_hosts
with sightings as (
    select cluster, host, min(started_at) as seen_at from outage_records group by all
    union all select cluster, host, first_at from first_placements
    union all select cluster, host, min(occurred_at) from events where kind != 'boot' group by all
    union all select cluster, host, min(started_at) from coverage where subject != 'state' group by all
),

watching as (
    select cluster, host, started_at from coverage where subject in ('state', 'kernel', 'metrics') and host is not null
    union all
    select cluster, hosts.host, started_at from coverage join hosts using (cluster)
    where subject = 'state' and coverage.host is null
    union all
    select cluster, host, started_at from failure_starts
)

select
    cluster,
    host,
    -- Without a listing, a host's very name is news from the day of its first record.
    coalesce(in_service_from, if(is_enrolled, distant_past(), seen_at)) as known_from,
    if(watched_at is null, null, greatest(watched_at, known_from)) as watched_from
from hosts
left join (select cluster, host, min(seen_at) as seen_at from sightings group by all) using (cluster, host)
left join (select cluster, host, min(started_at) as watched_at from watching group by all) using (cluster, host)
where is_in_fleet
