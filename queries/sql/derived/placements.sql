-- One row per stay of an attempt, or of one of its pods, on a host. An open end is null.
-- `job_ended_at` is for pods, whose attempt may outlast them.
-- window: attempts
-- time: submitted_at
-- reads pods: by job_id; since started_at
select
    cluster, host, attempt_id, job_id, null::varchar as pod, "user", started_at, ended_at,
    gpus / host_count as gpus, reported_outcome = 'completed' as has_completed, null::timestamptz as job_ended_at,
    submitted_at, time_limit_seconds
from attempts
join host_lists using (hosts_key)
where scheduler != 'k8s' and started_at is not null

union all

select
    stay.cluster, stay.host, attempt.attempt_id, stay.job_id, stay.pod, stay."user", stay.started_at, stay.ended_at,
    stay.gpus::double, attempt.reported_outcome = 'completed', attempt.ended_at,
    coalesce(attempt.submitted_at, stay.started_at), attempt.time_limit_seconds
from pods as stay
asof left join (select * from attempts where scheduler = 'k8s') as attempt
    on attempt.cluster = stay.cluster and attempt.job_id = if(stay.has_job, stay.job_id, null)
        and stay.started_at >= attempt.submitted_at
