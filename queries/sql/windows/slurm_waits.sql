-- The hosts whose waits for a reboot changed, or whose work changed during one.
select cluster, host, min(since) as since
from (
    select cluster, host, occurred_at as since from changed_slurm_reboot_waits
    union all
    select cluster, host, started_at
    from changed_placements join slurm_reboot_waits using (cluster, host)
    where started_at between occurred_at and returned_at
)
group by all
