-- One row per host in an inventory: each column as the newest file that has that column gives it.
with newest as (
    select *
    from fact_inventory_cells
    qualify row_number() over (partition by cluster, host, field order by observed_at desc, value, source) = 1
)

select
    cluster,
    host,
    'inventory' as origin,
    max(value) filter (field = 'gpus')::bigint as gpus,
    max(value) filter (field = 'model') as model,
    max(value) filter (field = 'rack') as rack,
    max(value) filter (field = 'pool') as pool,
    max(value) filter (field = 'in_service_from')::timestamptz as in_service_from,
    max(value) filter (field = 'in_service_to')::timestamptz as in_service_to,
    max(observed_at) as observed_at,
    max(source) filter (field = 'host') as source,
    max(line) filter (field = 'host') as line
from newest
group by cluster, host
