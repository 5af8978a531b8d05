-- One row per boot of a host, however many sources saw it.
-- key: cluster, host
-- retained: booted_at >= horizon()
with sightings as (
    select cluster, host, occurred_at as booted_at from events where kind = 'boot'
        and occurred_at is not null and host is not null
),

-- A reboot that Slurm issued, where no log or metric shows the boot itself.
issued as (
    select record.cluster, record.host, coalesce(record.ended_at, record.started_at) as booted_at
    from outage_records as record
    anti join sightings
        on sightings.cluster = record.cluster
        and sightings.host = record.host
        and sightings.booted_at between record.started_at
            and coalesce(plus_seconds(record.ended_at, 300), distant_future())
    where record.state = 'reboot'
)

select *
from (select * from sightings union select * from issued)
-- The kernel's first line and the exporter's boot time differ by the start-up of the log daemon.
qualify coalesce(seconds_between(lag(booted_at) over (partition by cluster, host order by booted_at),
    booted_at) > 180, true)
