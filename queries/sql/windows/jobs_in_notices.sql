-- Those jobs, if they had not ended well before.
-- window: notices
-- reads stored_jobs: since ended_at; back 7200
select cluster, job_id, min(coalesce(job_submitted_at, distant_past())) as since
from (select cluster, job_id, job_submitted_at, unnest([job_id, raw_id]) as name from stored_jobs)
semi join (select cluster, job_id as name from notices_window) using (cluster, name)
group by all
