-- The jobs whose own records changed, from the earliest of those.
select cluster, job_id, min(coalesce(since, distant_past())) as since
from (
    select cluster, job_id, least(submitted_at, started_at) as since from changed_all_attempts
    union all select cluster, job_id, started_at from changed_all_steps
    union all select cluster, job_id, started_at from changed_pods
)
group by all
