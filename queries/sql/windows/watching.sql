-- The hosts whose logs or metrics cover other times than they did. A span that grew has changed only from its old end.
select cluster, host, min(since) as since
from (
    select cluster, host, if(count(*) = 2, min(ended_at), started_at) as since
    from changed_coverage
    where subject in ('kernel', 'metrics') and host is not null
    group by cluster, host, subject, started_at
)
group by all
