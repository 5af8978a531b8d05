-- One row per attempt, with the span of the job that it belongs to. Ids are recycled.
with generations as (
    select
        attempt_id, cluster, job_id, raw_id, hosts, submitted_at, started_at,
        coalesce(ended_at, distant_future()) as until,
        count(*) filter (attempt = 1) over (partition by cluster, job_id order by submitted_at) as generation
    from jobs
)

select
    * exclude (generation, until),
    min(submitted_at) over in_job as job_submitted_at,
    max(until) over in_job as job_ended_at
from generations
window in_job as (partition by cluster, job_id, generation)
