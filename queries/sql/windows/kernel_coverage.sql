-- The hosts whose logs now start or end elsewhere. That can join or part logs up to an hour earlier.
select cluster, host, plus_seconds(min(seen_at), -3601) as sealed_until, plus_seconds(sealed_until, -3601) as since
from changed_fact_kernel_edges
group by cluster, host
