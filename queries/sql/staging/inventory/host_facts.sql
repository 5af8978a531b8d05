-- One row per host in an inventory and moment at which a file described it: each column as it stood then.
-- key: cluster, host
with cells as (
    -- A cell that may be cut yields to a whole one that begins like it.
    select *
    from fact_inventory_cells as cell
    where is_unfinished is null or not exists (
        from fact_inventory_cells as whole
        where whole.cluster = cell.cluster and whole.host = cell.host and whole.field = cell.field
            and whole.is_unfinished is null and whole.value != coalesce(cell.value, '')
            and starts_with(whole.value, coalesce(cell.value, ''))
    )
),

service_cells as (
    select *
    from cells
    where field in ('host', 'in_service_from', 'in_service_to')
    qualify row_number() over (partition by cluster, host, listed_as, field order by observed_at desc, value, source) = 1
),

names as (
    select
        cluster, host, listed_as,
        max(value) filter (field = 'in_service_from')::timestamptz as in_service_from,
        max(value) filter (field = 'in_service_to')::timestamptz as in_service_to
    from service_cells
    group by all
),

-- A renamed host is listed under both names, and retires only with the last of them.
services as (
    select
        cluster, host,
        -- A name that retired with no start on record had been there all along.
        if(bool_or(in_service_from is null and in_service_to is not null), null, min(in_service_from))
            as in_service_from,
        if(count(in_service_to) = count(*), max(in_service_to), null) as in_service_to
    from names
    group by cluster, host
),

-- A backdated value replaces what older files said from that moment on.
standing as (
    select cell.*, coalesce(valid_from, observed_at) as since
    from cells as cell
    left join names using (cluster, host, listed_as)
    window newer as (
        partition by cluster, host, field
        order by observed_at desc, since desc, names.in_service_to desc nulls first, value, source
        rows between unbounded preceding and 1 preceding
    )
    qualify (since < min(since) over newer) is not false
),

-- In a list, an empty cell differs from a column that the file lacks.
changes as (
    select
        cluster, host, since,
        max([value]) filter (field = 'gpus') as gpus,
        max([value]) filter (field = 'model') as model,
        max([value]) filter (field = 'rack') as rack,
        max([value]) filter (field = 'pool') as pool,
        max([value]) filter (field = 'domain') as domain,
        max(source) as source,
        max(line) as line
    from standing
    group by all
)

select
    cluster,
    host,
    'inventory' as origin,
    (last_value(gpus ignore nulls) over so_far)[1]::bigint as gpus,
    (last_value(model ignore nulls) over so_far)[1] as model,
    (last_value(rack ignore nulls) over so_far)[1] as rack,
    (last_value(pool ignore nulls) over so_far)[1] as pool,
    (last_value(domain ignore nulls) over so_far)[1] as domain,
    in_service_from,
    in_service_to,
    since as observed_at,
    source,
    line
from changes
left join services using (cluster, host)
window so_far as (partition by cluster, host order by since)
