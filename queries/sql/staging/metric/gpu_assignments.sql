-- One row per span in which the exporter named a job or a pod on a GPU.
-- key: cluster, host
select
    cluster,
    host,
    gpu_uuid,
    pci,
    detail ->> 'job' as job_id,
    detail ->> 'pod' as pod,
    first_at as started_at,
    last_at as ended_at,
    source
from metric_states
where metric = 'sighting' and coalesce(job_id, pod) is not null
