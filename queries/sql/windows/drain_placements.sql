-- The hosts whose drain requests changed, or whose work changed during one.
select cluster, host, min(since) as since
from (
    select cluster, host, requested_at as since from changed_drain_requests
    union all
    select cluster, host, least(started_at, ended_at)
    from changed_placements join drain_requests using (cluster, host)
    where started_at <= coalesce(returned_at, distant_future()) and coalesce(ended_at, distant_future()) > requested_at
)
group by all
