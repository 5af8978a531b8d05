-- One row per bad node condition, boot and change of driver.
-- key: cluster, host
with compared as (
    select
        *,
        lag(boot_id ignore nulls) over in_order as boot_id_before,
        lag(driver ignore nulls) over in_order as driver_before
    from k8s_node_views
    window in_order as (partition by cluster, host order by number)
)

select
    cluster, host, 'node' as origin, started_at as occurred_at, ended_at as cleared_at, 'node_condition' as kind, code,
    if(is_fatal, 'fatal', null) as severity, 1 as repeats, text as message, source, line
from k8s_node_spans
where subject = 'condition'
union all by name
select
    cluster, host, 'node' as origin, 'boot' as kind, 1 as repeats, 'The boot id changed to ' || boot_id as message,
    if(ready_changed_at > previous_at, least(ready_changed_at, observed_at), observed_at) as occurred_at,
    previous_at as not_before, source, line
from compared
where boot_id != boot_id_before
union all by name
select
    cluster, host, 'node' as origin, 'driver_load' as kind, 1 as repeats, 'The node is labelled with driver ' || driver as message,
    observed_at as occurred_at, previous_at as not_before, json_object('version', driver)::varchar as details, source, line
from compared
where driver is not null and driver is distinct from driver_before
