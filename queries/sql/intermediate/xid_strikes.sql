-- One row per application Xid on a known GPU, and attempt that it may have ended.
-- window: jobs_near_changes
-- time: submitted_at
select attempt_id, cluster, job_id, submitted_at, host, gpu, started_at, "user", is_known_to_hold, seconds_before_end
from incidents_in_jobs
where is_xid_at_the_end and role = 'application' and gpu is not null
