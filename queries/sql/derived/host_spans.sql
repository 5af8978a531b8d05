-- One row per span in which a host kept its GPU count, model, rack, pool and domain. A host's spans cover all time:
-- the first value on record reaches back to distant_past(), and the last span is the host's row in `hosts`.
-- key: cluster, host
with stated as (
    select
        cluster, host, origin, observed_at, in_service_from,
        list_position(['inventory', 'topology', 'k8s', 'slurm'], origin) as preference,
        unnest(['gpus', 'model', 'rack', 'pool', 'domain']) as field,
        unnest([gpus::varchar, model, rack, pool, domain]) as value
    from all_host_facts
    where preference is not null
),

preferred as (
    select *
    from stated
    -- Other sources date nothing, and a lost GPU lowers the count that they give. Kubernetes dates its machines.
    where origin in ('inventory', 'topology') or (field in ('pool', 'domain') and value is not null)
        or (field != 'pool' and in_service_from is not null)
    qualify preference = min(preference) filter (value is not null) over (partition by cluster, host, field) and (
        origin = 'topology'
        or observed_at >= min(observed_at) filter (value is not null) over (partition by cluster, host, field, origin)
    )
),

former as (
    select cluster, host, field, value, lead(observed_at) over in_order as valid_to
    from preferred
    window in_order as (partition by cluster, host, field order by observed_at, value desc)
    qualify valid_to is not null and value is distinct from lead(value) over in_order
),

-- In a list, a value that was cleared differs from one that has not changed since.
spans as (
    select
        cluster, host, ends.valid_to,
        arg_min([value], former.valid_to) filter (field = 'gpus') as gpus,
        arg_min([value], former.valid_to) filter (field = 'model') as model,
        arg_min([value], former.valid_to) filter (field = 'rack') as rack,
        arg_min([value], former.valid_to) filter (field = 'pool') as pool,
        arg_min([value], former.valid_to) filter (field = 'domain') as domain
    from (select distinct cluster, host, valid_to from former) as ends
    join former using (cluster, host)
    where former.valid_to >= ends.valid_to
    group by all
    union all by name
    select cluster, host, distant_future() as valid_to from hosts
)

select
    cluster,
    host,
    lag(valid_to, 1, distant_past()) over (partition by cluster, host order by valid_to) as valid_from,
    valid_to,
    if(spans.gpus is null, hosts.gpus, spans.gpus[1]::bigint) as gpus,
    if(spans.model is null, hosts.model, spans.model[1]) as model,
    if(spans.rack is null, hosts.rack, spans.rack[1]) as rack,
    if(spans.pool is null, hosts.pool, spans.pool[1]) as pool,
    if(spans.domain is null, hosts.domain, spans.domain[1]) as domain,
    is_in_fleet
from spans
join hosts using (cluster, host)
order by cluster, host, valid_to
