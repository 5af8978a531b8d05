-- One row per attempt.
-- inline: as for attempt_records
with distinct_attempts as (
    select *
    from (select *, attempt_key(cluster, job_id, submitted_at) as attempt_id from attempt_records)
    anti join best_copies using (attempt_id)
    union all
    select * from best_copies
)

select
    attempt.*,
    coalesce(numbers.attempt, 1) as attempt,
    coalesce(numbers.job_submitted_at, attempt.submitted_at) as job_submitted_at,
    nullif(coalesce(numbers.job_ended_at, attempt.ended_at), distant_future()) as job_ended_at,
    hash(cluster, hosts) as hosts_key,
    -- A state that we have never met is neither a success nor anyone's fault.
    coalesce(rule.outcome, 'unknown') as reported_outcome
from distinct_attempts as attempt
left join attempt_numbers as numbers using (attempt_id)
left join state_rules as rule using (state)
