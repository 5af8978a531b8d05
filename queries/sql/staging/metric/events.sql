-- One row per change in the metrics that means something.
-- key: cluster, host
with combined as (
    select * from metric_gauge_events
    union all by name select * from metric_counter_events
    union all by name select * from metric_xid_count_events
    union all by name select * from metric_health_events
    union all by name select * from metric_pcie_events
    union all by name select * from metric_missing_events
    union all by name select * from metric_silences
    union all by name select * from metric_host_events
    union all by name select * from metric_node_events
),

serials as (
    select cluster, host, gpu_uuid, max(detail ->> 'serial') as serial
    from metric_states
    where metric = 'sighting' and contains(detail, '"serial"')
    group by all
)

select
    * exclude (gpu) replace (concat('GPU ' || gpu || ': ', message) as message),
    if(kind in ('node_condition', 'gpus_unallocatable', 'machine_replaced'), 'node', 'metric') as origin
from combined
left join serials using (cluster, host, gpu_uuid)
