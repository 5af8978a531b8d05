-- One row per machine that had a node's name, as of its start and of its last sighting, and one for each pool or domain
-- that the name entered. A machine's GPUs are the most that it ever showed: a lost GPU lowers the capacity.
-- key: cluster, host
with machines as (
    select
        cluster,
        host,
        machine,
        case
            -- Until the labels came, its capacity may have counted slices.
            when bool_or(is_sliced or model like '%-MIG-%') then max(gpus) filter (has_gpu_count)
            when max(gpus) > 0 then max(gpus)
            when not bool_or(gpus is null and created_at is not null) then max(gpus)
        end as gpus,
        arg_max(model, number) as model,
        arg_max(pool, number) as pool,
        -- The label goes while the fabric is down, which is when the domain must still count the host.
        arg_max(domain, number) as domain,
        arg_min(domain, number) as first_domain,
        min(if(is_new_machine and not is_new_node, observed_at, null)) as swapped_at,
        coalesce(swapped_at, min(created_at)) as in_service_from,
        max(observed_at) as last_at,
        last({'number': number, 'is_deleted': is_deleted, 'via': via, 'seen_until': seen_until} order by number) as latest,
        arg_max(source, number) as source
    from k8s_node_views
    group by cluster, host, machine
),

leaving as (
    select distinct cluster, host, last_number from k8s_node_spans where judgement = 'scale_in' and ended_at is null
)

select
    machines.cluster, machines.host, 'k8s' as origin, gpus, model, pool, domain, in_service_from,
    -- Saved lists show no deletion. A node that was being taken away and is no longer heard of has gone.
    if(
        latest.is_deleted
            or (latest.via = 'snapshot' and last_number is not null and seconds_between(last_at, latest.seen_until) > 1800),
        last_at, null
    ) as in_service_to,
    last_at as observed_at, source
from machines
left join leaving on leaving.cluster = machines.cluster and leaving.host = machines.host and last_number = latest.number
qualify machine = max(machine) over (partition by machines.cluster, machines.host)

union all by name

select cluster, host, 'k8s' as origin, gpus, model, first_domain as domain, in_service_from,
    in_service_from as observed_at, source
from machines
qualify count(*) over (partition by cluster, host) > 1

union all by name

select cluster, host, 'k8s' as origin, arg_max(pool, number) as pool, observed_at, arg_max(source, number) as source
from k8s_node_views
where pool is not null
group by cluster, host, observed_at
qualify arg_max(pool, number) is distinct from lag(arg_max(pool, number)) over (partition by cluster, host order by observed_at)

union all by name

select cluster, host, 'k8s' as origin, domain, observed_at, source
from k8s_node_views
where domain is not null
qualify domain is distinct from lag(domain) over (partition by cluster, host order by number)
