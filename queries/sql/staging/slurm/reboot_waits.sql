-- One row per request to reboot a node, with its return to service.
-- key: cluster, host
with requests as (
    from fact_slurm_node_reports where action = 'reboot'
),

returns as (
    from fact_slurm_node_reports where action in ('up', 'registered')
),

waits as (
    select requests.*, reboots.has_drain_flag, reboots.started_at as rebooted_at,
        coalesce(returns.occurred_at, distant_future()) as returned_at
    from requests
    asof left join (from slurm_distinct_events where state = 'reboot') as reboots
        on reboots.cluster = requests.cluster and reboots.host = requests.host
        and reboots.started_at >= whole_second(requests.occurred_at)
    asof left join returns
        on returns.cluster = requests.cluster and returns.host = requests.host
        and returns.occurred_at > requests.occurred_at
)

select * replace (case when rebooted_at <= returned_at then has_drain_flag end as has_drain_flag) from waits
