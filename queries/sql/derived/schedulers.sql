-- One row per cluster, and source that gave a scheduler's account of it.
select cluster, scheduler, source from all_attempts
union
select cluster, origin, source from all_host_facts where origin in ('slurm', 'k8s')
union
select cluster, origin, source from all_node_changes
