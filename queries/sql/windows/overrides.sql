-- The job ids whose overrides changed, or that have one and whose attempts changed.
select job_id from changed_all_overrides
union
select job_id from all_overrides where job_id in (select job_id from changed_all_attempts)
