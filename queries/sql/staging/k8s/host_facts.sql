-- One row per node name. Its GPUs are the most that it ever showed: a lost GPU lowers the capacity.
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
