-- One row per drain request at whose moment the host's jobs or its state were being observed.
-- key: cluster
with spans as (
    from coverage where subject in ('jobs', 'state')
)

select cluster, host, requested_at, bool_or(subject = 'jobs') as are_jobs_known
from (
    select cluster, host, requested_at, subject, started_at, ended_at from drain_requests join spans using (cluster, host)
    union all
    select cluster, request.host, requested_at, subject, started_at, ended_at
    from drain_requests as request join (from spans where host is null) using (cluster)
)
where requested_at between started_at and ended_at
group by all
