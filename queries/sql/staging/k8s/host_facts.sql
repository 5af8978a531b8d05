-- One row per node name, and one more for each pool that it entered.
-- Its GPUs are the most that it ever showed: a lost GPU lowers the capacity.
-- key: cluster, host
select
    cluster,
    host,
    'k8s' as origin,
    max(gpus) as gpus,
    arg_max(model, number) as model,
    arg_max(pool, number) as pool,
    min(created_at) as in_service_from,
    if(arg_max(is_deleted, number), max(observed_at), null) as in_service_to,
    max(observed_at) as observed_at,
    arg_max(source, number) as source
from k8s_node_views
group by cluster, host

union all by name

select cluster, host, 'k8s' as origin, arg_max(pool, number) as pool, observed_at, arg_max(source, number) as source
from k8s_node_views
where pool is not null
group by cluster, host, observed_at
qualify arg_max(pool, number) is distinct from lag(arg_max(pool, number)) over (partition by cluster, host order by observed_at)
