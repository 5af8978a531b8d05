-- One row per host that any source names, as it is now. `host_spans` has what it was.
-- key: cluster
with dated as (
    select
        *,
        origin = 'k8s' and in_service_from is null and pool is null as is_sampled,
        -- When the Kubernetes API first showed the machine that now has the name.
        max(in_service_from) filter (origin = 'k8s') over (partition by cluster, host) as machine_from,
        origin = 'k8s' and observed_at < machine_from and in_service_from is distinct from machine_from as is_former
    from all_host_facts
),

facts as (
    select
        * replace (
            -- The capacity in kube-state-metrics may count slices, and has no labels to say so.
            if(is_former or (is_sampled and (machine_from is not null or gpus not between 1 and 16)), null, gpus) as gpus,
            if(is_former, null, model) as model,
            if(is_former, null, pool) as pool,
            -- Only the newest topology says where a host is now.
            if(
                is_former or (origin = 'topology' and observed_at < max(observed_at) over (partition by cluster, origin)),
                null, domain
            ) as domain,
            if(is_former, null, in_service_to) as in_service_to
        ),
        case when origin = 'inventory' then 0 when origin = 'metric' then 2 when is_sampled then 3 else 1 end as preference,
        listed_at < max(listed_at) over (partition by cluster, origin) as is_dropped
    from dated
    qualify origin != 'inventory'
        or observed_at is not distinct from max(observed_at) over (partition by cluster, host, origin)
),

described as (
    select
        cluster,
        host,
        -- A scheduler also says 0 of GPUs that it lost or does not manage, and 0 takes a host out of the reports.
        first(gpus order by gpus = 0 and origin != 'inventory', preference, observed_at desc, gpus)
            filter (gpus is not null) as gpus,
        -- The exporter gives the full product name, where Slurm has a short type.
        first(model order by origin != 'inventory', origin != 'metric', observed_at desc, model)
            filter (model is not null) as model,
        first(rack order by preference, observed_at desc, rack) filter (rack is not null) as rack,
        first(pool order by preference, observed_at desc, pool) filter (pool is not null) as pool,
        first(domain order by preference, origin desc, observed_at desc, domain) filter (domain is not null) as domain,
        first(in_service_from order by preference, in_service_from)
            filter (in_service_from is not null) as in_service_from,
        coalesce(
            max(in_service_to) filter (origin = 'inventory'),
            max(coalesce(in_service_to, case when is_dropped then listed_at end))
        ) as in_service_to,
        bool_or(origin not in ('metric', 'topology')) as is_described,
        bool_or(origin in ('slurm', 'k8s')) as is_in_scheduler,
        bool_or(origin = 'k8s' or listed_at is not null) as is_in_listing,
        bool_or(origin in ('inventory', 'k8s') or listed_at is not null) as is_enrolled
    from facts
    group by all
),

scheduled as (
    select cluster, host from fact_spellings where landed_in in ('attempts', 'slurm_provisional_attempts', 'k8s_pods')
    union select cluster, host from all_node_records where origin != 'list'
    union select cluster, host from all_node_changes
),

with_outages as (
    select distinct cluster, host from all_node_records
),

combined as (
    select
        cluster,
        host,
        described.* exclude (cluster, host),
        coalesce(is_in_scheduler, false) or scheduled.host is not null as is_scheduled,
        coalesce(is_described, false) or is_scheduled or with_outages.host is not null as is_listed
    from (select distinct cluster, host from host_names)
    left join described using (cluster, host)
    left join scheduled using (cluster, host)
    left join with_outages using (cluster, host)
)

select
    cluster,
    host,
    gpus,
    model,
    rack,
    pool,
    domain,
    in_service_from,
    in_service_to,
    -- A scheduler or an inventory describes it.
    coalesce(is_described, false) as is_described,
    -- A full listing names it, so it would be known even had nothing ever happened to it.
    coalesce(is_enrolled, false) as is_enrolled,
    -- A scheduler, an inventory or an outage list names it; not merely logs or metrics.
    is_listed,
    -- Its time counts. Beside a listing, an unlisted name is a login node or a name that did not join.
    is_listed or not bool_or(coalesce(is_described, false)) over in_cluster as is_in_fleet,
    -- The scheduler would accept the name, as far as we know.
    case
        when bool_or(is_in_listing) over in_cluster then coalesce(is_in_listing, false)
        else is_listed or not bool_or(is_listed) over in_cluster
    end as is_schedulable
from combined
window in_cluster as (partition by cluster)
order by cluster, host
