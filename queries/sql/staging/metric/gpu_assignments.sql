-- One row per span in which the exporter named a job or a pod on a GPU.
-- window: metric_states
-- time: ended_at
-- reads metric_states: by host; since last_at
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
