-- One row per reboot request that drained its node. The log does not say whether a request was ASAP,
-- so it counts unless the reboot lacked the drain flag or a job started on the node while it waited.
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
),

judged as (
    select * replace (case when rebooted_at <= returned_at then has_drain_flag end as has_drain_flag) from waits
),

starts as (
    select cluster, unnest(hosts) as host, started_at
    from all_attempts
    where started_at > (select min(occurred_at) from judged where has_drain_flag is null)
)

select judged.* exclude (has_drain_flag, rebooted_at, returned_at)
from judged
anti join starts
    on starts.cluster = judged.cluster and starts.host = judged.host and judged.has_drain_flag is null
    and starts.started_at > judged.occurred_at and starts.started_at < whole_second(judged.returned_at)
where has_drain_flag is not false
