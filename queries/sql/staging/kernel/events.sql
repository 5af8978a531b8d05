-- One row per event in the kernel logs.
-- window: kernel
-- time: occurred_at
with boots as (
    select distinct cluster, host, occurred_at from kernel_lines where kind = 'boot' and occurred_at is not null
),

-- Unused ports report that they are down or unplugged at every boot.
idle_ports as (
    select ports.line_id
    from (
        select * from kernel_records
        where kind = 'link_down' or (kind = 'nic_module' and message like '%Cable unplugged%')
    ) as ports
    asof left join boots
        on boots.cluster = ports.cluster and boots.host = ports.host and boots.occurred_at <= ports.occurred_at
    where coalesce(ports.uptime_s, seconds_between(boots.occurred_at, ports.occurred_at)) < 120
),

timed as (
    select line_id, hash(cluster, host, kind, code, severity, pci, gpu_uuid, occurred_at is null) as fault_id,
        coalesce(repeats, 1) as repeats, moment_s, floor(moment_s / 60)::bigint as minute
    from kernel_records
    left join kernel_identities using (line_id)
    anti join idle_ports using (line_id)
    where kind not in ('gpu_uuid', 'gpu_serial')
),

storms as (
    select fault_id, minute // 60 as hour from timed group by all having count(*) > 2000
),

-- In a storm, the first line of each minute stands for the others.
kept as (
    select arg_min(line_id, (moment_s, line_id)) as line_id, sum(repeats)::bigint as repeats
    from timed
    left join storms on storms.fault_id = timed.fault_id and storms.hour = timed.minute // 60
    group by timed.fault_id, minute, if(storms.fault_id is null, line_id, null)
)

select cluster, host, 'kernel' as origin, occurred_at, uptime_s, kind, code, severity, pci, gpu_uuid, serial,
    kept.repeats, message, details, source, line
from kernel_records
join kept using (line_id)
left join kernel_identities using (line_id)
