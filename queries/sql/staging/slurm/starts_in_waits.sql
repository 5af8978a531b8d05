-- One row per moment at which work started on a node that was waiting for a reboot.
-- window: slurm_waits
-- time: started_at
-- reads placements: by host; since started_at
select distinct cluster, host, started_at
from placements
semi join slurm_reboot_waits as wait
    on wait.cluster = placements.cluster and wait.host = placements.host and wait.has_drain_flag is null
    and started_at > wait.occurred_at and started_at < whole_second(wait.returned_at)
