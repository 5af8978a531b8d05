-- One row per job step, with the attempt that it ran in.
-- window: attempts
-- time: started_at
-- reads all_steps: by job_id; since started_at
select step.*, attempt.attempt_id
from all_steps as step
asof left join attempts as attempt
    on attempt.cluster = step.cluster and attempt.job_id = step.job_id
        and step.started_at >= attempt.started_at
