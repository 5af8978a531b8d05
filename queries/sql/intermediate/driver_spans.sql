-- One row per span in which a host ran one driver version.
-- key: cluster, host
with loads as (
    select cluster, host, occurred_at as started_at, min(details ->> 'version') as driver_version
    from events
    where kind = 'driver_load' and host is not null and occurred_at is not null
    group by all
    having driver_version is not null
),

changes as (
    select *
    from loads
    qualify driver_version is distinct
    from lag(driver_version) over (partition by cluster, host order by started_at)
)

select *, lead(started_at, 1, distant_future()) over (partition by cluster, host order by started_at)
    as ended_at
from changes
