-- One row per attempt, numbered within its job.
with distinct_attempts as (
    -- One record can land twice: once with its cluster named, and once without.
    select *
    from all_attempts
    qualify row_number() over (
        partition by cluster, job_id, submitted_at order by ended_at desc, observed_at desc, source
    ) = 1
),

-- Ids are recycled. A requeue is submitted when the attempt before it ends, under the same owner.
marked as (
    select
        *,
        scheduler = 'slurm' and (
            "user" != lag("user") over in_job
            or seconds_between(lag(ended_at) over in_job, submitted_at) > 7 * 86400
        ) as starts_job
    from distinct_attempts
    window in_job as (partition by cluster, job_id order by submitted_at)
),

generations as (
    select
        *,
        count(*) filter (starts_job) over (partition by cluster, job_id order by submitted_at) as generation
    from marked
)

select
    row_number() over (order by attempt.cluster, submitted_at, job_id) as attempt_id,
    row_number() over (partition by attempt.cluster, job_id, generation order by submitted_at) as attempt,
    attempt.* exclude (starts_job, generation) replace (coalesce(known.host, failed_host) as failed_host),
    -- A state that we have never met is neither a success nor anyone's fault.
    coalesce(rule.outcome, 'unknown') as reported_outcome
from generations as attempt
left join state_rules as rule using (state)
left join host_names as known on known.raw_cluster = attempt.cluster and known.raw_host = attempt.failed_host
