-- The jobs that those hosts then held. Only a host's description and driver matter to one that did not fail.
-- window: host_changes
-- reads stored_jobs: since ended_at
with described as (
    select cluster, host from changed_host_spans union select cluster, host from changed_driver_spans
)

select cluster, job_id, min(coalesce(job_submitted_at, distant_past())) as since
from (select cluster, job_id, job_submitted_at, outcome, ended_at, unnest(hosts) as host from stored_jobs)
join host_changes_window using (cluster, host)
where coalesce(ended_at, distant_future()) >= since
    and (outcome not in ('completed', 'running', 'pending') or (cluster, host) in (from described))
group by all
