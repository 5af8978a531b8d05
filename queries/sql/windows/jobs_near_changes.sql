-- The jobs whose records or evidence changed.
select cluster, job_id, min(since) as since
from (
    from attempts_window
    union all from jobs_on_hosts_window
    union all from jobs_in_notices_window
    union all from jobs_by_id_window
) as windows (cluster, job_id, since)
group by all
