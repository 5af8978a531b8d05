-- The jobs that changed output, notices or overrides name, by their printed or their raw id.
with names as (
    select cluster, job_id as name from changed_job_errors where attempt_id is not null
    union select cluster, job_id from changed_job_notices
    union select cluster, job_id from changed_all_overrides
)

select cluster, job_id, min(coalesce(job_submitted_at, distant_past())) as since
from (
    select cluster, job_id, job_submitted_at, unnest([job_id, raw_id]) as name
    from stored_jobs
    where job_id in (select name from names) or raw_id in (select name from names)
)
semi join names using (cluster, name)
group by all
