-- One row per cluster whose Slurm event table was read.
-- key: cluster
select distinct cluster from all_node_records where origin = 'slurm'
