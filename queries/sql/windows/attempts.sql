-- The same jobs, from their first attempt. An id that comes back after a week is another job's.
-- window: job_records
-- reads stored_jobs: by job_id; since ended_at; back 604800
select cluster, job_id, min(since) as since
from (
    select cluster, job_id, since from job_records_window
    union all select cluster, job_id, job_submitted_at from stored_jobs
)
group by all
