-- The job ids whose output changed, or that have output and whose attempts changed. Output may name no cluster.
select job_id from changed_all_job_errors
union
select job_id from all_job_errors where job_id in (select unnest([job_id, raw_id]) from changed_all_attempts)
