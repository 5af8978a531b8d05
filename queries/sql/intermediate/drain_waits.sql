-- One row per drain, with the moment until which it is known to have waited.
-- key: cluster
with last_words as (
    -- Logs and metrics may run on after the scheduler's records end, and do not show that a drain did.
    select cluster, max(ended_at) as heard_at from coverage where subject in ('state', 'jobs', 'drains')
    group by cluster
)

select
    drains.*,
    greatest(requested_at, coalesce(drained_at, returned_at, heard_at, clusters.last_at)) as waited_until,
    lag(returned_at) over (partition by cluster, host order by coalesce(requested_at, drained_at), returned_at)
        as last_returned_at
from drains
join clusters using (cluster)
left join last_words using (cluster)
