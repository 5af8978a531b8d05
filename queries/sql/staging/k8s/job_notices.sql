-- One row per attempt that Kubernetes itself ended, in its own words.
-- Only the deciding pod speaks, so that what befell the others later cannot outrank it.
-- A refusal to start is left as `other`: its message, in job_errors, may name a broken GPU or driver.
-- window: k8s_jobs
select
    cluster,
    job_id,
    host,
    failed_at as occurred_at,
    case state
        when 'NODE_FAIL' then 'node_failure'
        when 'PREEMPTED' then 'preempted'
        else 'other'
    end as kind,
    concat_ws(': ', pod, reason) as message,
    source,
    line
from k8s_attempt_ends
where state in ('NODE_FAIL', 'START_FAILED', 'PREEMPTED', 'EVICTED')
