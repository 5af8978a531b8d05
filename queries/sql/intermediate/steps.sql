-- One row per job step, with the attempt that it ran in.
-- window: attempts
-- time: started_at
-- reads all_steps: by job_id; since started_at
with starts as (
    select cluster, job_id, started_at, arg_max(attempt_id, submitted_at) as attempt_id
    from attempts
    semi join all_steps using (cluster, job_id)
    group by all
)

select step.*, attempt.attempt_id
from all_steps as step
asof left join starts as attempt
    on attempt.cluster = step.cluster and attempt.job_id = step.job_id
        and step.started_at >= attempt.started_at
