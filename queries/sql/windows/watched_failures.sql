-- The hosts whose failures changed, or whose logs or metrics did before one.
select cluster, host, min(since) as since
from (select cluster, host, started_at as since from changed_failure_starts union all from watching_window)
group by all
