-- One row per host of each attempt that ran and did not succeed.
-- reads pods: by job_id; since started_at; back 86400
with stays as (
    select *
    from unsuccessful_attempts
    join host_lists using (hosts_key)
    where started_at is not null and ended_at is not null
),

-- A pod spans several attempts when its container restarts, and a part of one when pods take turns.
-- Joining on the day as well keeps a long crash loop from pairing every attempt with every pod.
pod_days as (
    select pod.* replace (coalesce(pod.ended_at, job.last_at) as ended_at),
        unnest(days_between(pod.started_at, coalesce(pod.ended_at, job.last_at))) as day
    from pods as pod
    join (select cluster, host, job_id, max(ended_at) as last_at from stays group by all) as job
        using (cluster, host, job_id)
),

its_pods as (
    select stay.attempt_id, host, list(distinct pod.pod) as pods, max(pod.gpus) as gpus,
        min(pod.started_at) as started_at, max(pod.ended_at) as ended_at
    from (select *, unnest(days_between(started_at, ended_at)) as day from stays where scheduler = 'k8s') as stay
    join pod_days as pod using (cluster, host, job_id, day)
    where pod.started_at <= stay.ended_at and pod.ended_at >= stay.started_at
    group by all
)

select
    attempt_id,
    cluster,
    host,
    job_id,
    raw_id,
    "user",
    state,
    cancelled_by,
    failed_host,
    coalesce(pods.gpus, stay.gpus / host_count) as gpus_here,
    host_count,
    pods.pods,
    stay.submitted_at,
    stay.started_at,
    stay.ended_at,
    greatest(stay.started_at, pods.started_at) as held_from,
    least(stay.ended_at, pods.ended_at) as held_until
from stays as stay
left join its_pods as pods using (attempt_id, host)
