-- One row per event in the kernel logs.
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
)

select cluster, host, 'kernel' as origin, occurred_at, uptime_s, kind, code, severity, pci, gpu_uuid, serial,
    coalesce(repeats, 1) as repeats, message, details, source, line
from kernel_records
left join kernel_identities using (line_id)
anti join idle_ports using (line_id)
where kind not in ('gpu_uuid', 'gpu_serial')
