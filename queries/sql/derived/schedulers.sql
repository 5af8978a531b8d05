-- One row per cluster, and source that gave a scheduler's account of it.
-- key: cluster
select cluster, scheduler, source from attempt_days
union
select cluster, origin, source from all_host_facts where origin in ('slurm', 'k8s')
union
select cluster, origin, source from all_node_changes
