-- One row per reboot request that drained its node. The log does not say whether a request was ASAP,
-- so it counts unless the reboot lacked the drain flag or a job started on the node while it waited.
select judged.* exclude (has_drain_flag, rebooted_at, returned_at)
from slurm_reboot_waits as judged
anti join slurm_starts_in_waits as starts
    on starts.cluster = judged.cluster and starts.host = judged.host and judged.has_drain_flag is null
    and starts.started_at > judged.occurred_at and starts.started_at < whole_second(judged.returned_at)
where has_drain_flag is not false
