-- One row per attempt, numbered within its job.
-- Sorting whole rows is slow, so the numbers are worked out on the keys and joined back.
with keys as materialized (
    select cluster, job_id, submitted_at, count(*) as copies, min(scheduler) as scheduler, min("user") as owner,
        max(ended_at) as ended_at
    from all_attempts
    group by all
),

-- One record can land twice: once with its cluster named, and once without.
distinct_attempts as (
    select * from all_attempts anti join (from keys where copies > 1) using (cluster, job_id, submitted_at)
    union all
    (
        select * from all_attempts semi join (from keys where copies > 1) using (cluster, job_id, submitted_at)
        qualify row_number() over (
            partition by cluster, job_id, submitted_at order by ended_at desc, observed_at desc, source
        ) = 1
    )
),

-- Ids are recycled. A requeue is submitted when the attempt before it ends, under the same owner.
marked as (
    select
        *,
        scheduler = 'slurm' and (
            owner != lag(owner) over in_job
            or seconds_between(lag(ended_at) over in_job, submitted_at) > 7 * 86400
        ) as starts_job
    from keys
    semi join (select cluster, job_id from keys group by all having count(*) > 1) using (cluster, job_id)
    window in_job as (partition by cluster, job_id order by submitted_at)
),

generations as (
    select
        *,
        count(*) filter (starts_job) over (partition by cluster, job_id order by submitted_at) as generation
    from marked
),

numbers as (
    select cluster, job_id, submitted_at,
        row_number() over (partition by cluster, job_id, generation order by submitted_at) as attempt
    from generations
),

ids as (
    select cluster, job_id, submitted_at,
        row_number() over (order by cluster, submitted_at, job_id) as attempt_id
    from keys
)

select
    ids.attempt_id,
    coalesce(numbers.attempt, 1) as attempt,
    attempt.* replace (coalesce(known.host, failed_host) as failed_host),
    -- A state that we have never met is neither a success nor anyone's fault.
    coalesce(rule.outcome, 'unknown') as reported_outcome
from distinct_attempts as attempt
join ids using (cluster, job_id, submitted_at)
left join numbers using (cluster, job_id, submitted_at)
left join state_rules as rule using (state)
left join host_names as known
    on known.raw_cluster = attempt.cluster and known.raw_host = attempt.failed_host
