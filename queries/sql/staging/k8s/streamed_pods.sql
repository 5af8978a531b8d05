-- One row per saved watch and ten minutes in which it showed a pod.
-- extent: cluster, source, bucket
select cluster, source, epoch_us(stamped_at) // 600000000 as bucket, min(stamped_at) as first_at, max(stamped_at) as last_at
from fact_k8s_pods
where via = 'stream' and stamped_at is not null
group by all
