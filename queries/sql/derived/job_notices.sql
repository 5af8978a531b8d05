-- One row per statement of the scheduler about a job.
-- key: cluster, job_id
select * from all_job_notices
