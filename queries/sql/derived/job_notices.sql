-- One row per statement of the scheduler about a job.
select * from all_job_notices
