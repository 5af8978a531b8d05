-- The jobs whose output or overrides changed.
with ids as (
    select attempt_id from changed_job_errors
    union select attempt_key(cluster, job_id, submitted_at) from changed_placed_overrides
)

select cluster, job_id, min(coalesce(job_submitted_at, distant_past())) as since
from stored_jobs
semi join ids using (attempt_id)
group by all
