-- The clusters with GPU clocks whose samples, jobs or hosts changed, from the start of the first bucket concerned.
with facts as (
    select is_added, cluster, unnest([started_at, ended_at]) as moment, hash(host, attempt_id, job_id, pod, gpus, started_at) as fact
    from changed_placements
    union all
    select is_added, cluster, distant_past(), hash(host, gpus, model) from changed_hosts
    -- A host that is new brings its own samples.
    semi join (from changed_hosts where not is_added) using (cluster, host)
),

changes as (
    select cluster, min(moment) as moment
    from (
        select cluster, moment from facts group by cluster, moment, fact having sum(if(is_added, 1, -1)) != 0
        union all select cluster, since from metric_states_window
        union all select cluster, bucket_at from changed_telemetry
    )
    where cluster in (select cluster from metric_gauges where metric = 'sm_clock')
        or cluster in (select cluster from changed_telemetry where metric = 'sm_clock')
    group by all
)

select changes.cluster, coalesce(min(bucket_at), moment) as since
from changes
left join telemetry on telemetry.cluster = changes.cluster and metric = 'sm_clock' and bucket_at <= moment and last_at >= moment
where moment is not null
group by changes.cluster, moment
