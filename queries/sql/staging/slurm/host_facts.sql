-- One row per host that Slurm lists: its time as a member, and its GPUs. One more for each pool it entered, and each topology.
-- key: cluster
with members as (
    select listed.* exclude (name), known.host
    from (select cluster, started_at, listed_at, unnest(hosts) as name, source, line from fact_slurm_rosters) as listed
    join host_names as known on known.raw_cluster = listed.cluster and known.raw_host = listed.name
),

totals as (
    select cluster, min(started_at) as first_roster_at, max(started_at) as last_roster_at,
        arg_max_null(gpus, started_at) as gpus
    from fact_slurm_rosters
    group by all
),

memberships as (
    select cluster, host,
        nullif(min(started_at), any_value(first_roster_at)) as in_service_from,
        max(started_at) = any_value(last_roster_at) as is_current,
        max(listed_at) as listed_at,
        arg_max(source, started_at) as source,
        arg_max(line, started_at) as line
    from members
    join totals using (cluster)
    group by all
),

-- Where Slurm is told of no GPU at all, it says 0 of every node.
managed as (
    select cluster from fact_slurm_node_sizes where gpus > 0
    union select cluster from totals where gpus > 0
),

-- Slurm counts each MIG instance as a GPU: in the cluster's total, and in a node's count that names no model.
split as (select cluster, host from fact_slurm_node_sizes where model = 'MIG'),

sizes as (
    select * replace (if(cluster in (from managed) and not is_of_slices, gpus, null) as gpus, nullif(model, 'MIG') as model)
    from (select *, coalesce(model, 'MIG') = 'MIG' and (cluster, host) in (from split) as is_of_slices from fact_slurm_node_sizes)
    qualify row_number() over (partition by cluster, host order by is_of_slices, observed_at desc, gpus desc, model) = 1
),

-- Only nodes with an event show their size. The cluster's total gives the others' when it leaves one reading.
remainders as (
    select cluster,
        any_value(totals.gpus) - coalesce(sum(sizes.gpus), 0) as gpus,
        count(*) - count(sizes.gpus) as unsized,
        max(sizes.gpus) as largest
    from memberships
    join totals using (cluster)
    left join sizes using (cluster, host)
    where is_current and totals.gpus > 0 and cluster not in (select cluster from split)
    group by all
),

shares as (
    select cluster, gpus // unsized as gpus
    from remainders
    where unsized > 0 and gpus >= 0 and (unsized = 1 or gpus = 0 or gpus = unsized * largest)
)

select cluster, host, 'slurm' as origin,
    coalesce(sizes.gpus, case when is_current then shares.gpus end) as gpus,
    sizes.model, in_service_from,
    case when not is_current then listed_at end as in_service_to,
    listed_at,
    greatest(listed_at, sizes.observed_at) as observed_at,
    coalesce(memberships.source, sizes.source) as source,
    coalesce(memberships.line, sizes.line) as line
from memberships
full join sizes using (cluster, host)
left join shares using (cluster)

union all by name

select cluster, host, 'slurm' as origin, pool, observed_at, source, line from fact_slurm_pools

union all by name

-- A topology is whole, so a host that it leaves out is in no block.
select cluster, host, 'topology' as origin, domain, observed_at, topology.source, line
from (select cluster, observed_at, max(source) as source from fact_slurm_blocks group by all) as topology
join (select distinct cluster, host from fact_slurm_blocks) using (cluster)
left join fact_slurm_blocks using (cluster, host, observed_at)
