-- One row per stay of a pod on a host. The API and kube-state-metrics can both report one pod.
-- key: cluster, pod
select * replace (coalesce(job_id, pod) as job_id), job_id is not null as has_job
from all_placements
where started_at is not null
qualify row_number() over (
    partition by cluster, host, pod, epoch_us(started_at) // 1000000 order by ended_at desc, source
) = 1
