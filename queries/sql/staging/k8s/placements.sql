-- One row per workload pod that was given a host.
-- window: k8s_jobs
select cluster, host, job_id, pod, "user", gpus, placed_at as started_at, ended_at, source, line
from k8s_pod_lives
where host is not null
