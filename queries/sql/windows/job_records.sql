-- The jobs whose own records changed, from the earliest of those.
with records as (
    select
        cluster, job_id, least(submitted_at, started_at) as since, is_added,
        hash(*columns(* exclude (is_added, observed_at))) as content
    from changed_all_attempts
)

select cluster, job_id, min(coalesce(since, distant_past())) as since
from (
    -- Seeing a job again changes nothing.
    select cluster, job_id, since from records group by cluster, job_id, since, content having sum(if(is_added, 1, -1)) != 0
    union all select cluster, job_id, started_at from changed_all_steps
    union all select cluster, job_id, started_at from changed_pods
)
group by all
