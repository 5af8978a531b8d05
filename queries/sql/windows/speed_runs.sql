-- The clusters whose speeds or peers changed, from the start of that hour.
with facts as (
    select is_added, cluster, started_at as moment, hash(host, driver_version) as fact from changed_driver_spans
    union all
    select is_added, cluster, distant_past(), hash(host, gpus, model, pool) from changed_hosts
    -- A host that is new brings its own readings.
    semi join (from changed_hosts where not is_added) using (cluster, host)
)

select cluster, make_timestamptz(min(hour_of(moment)) * 3600000000) as since, since as sealed_until
from (
    select cluster, moment from facts
    where cluster in (select cluster from kept_checks where opens_hour)
    group by cluster, moment, fact having sum(if(is_added, 1, -1)) != 0
    union all select cluster, occurred_at from changed_all_events where kind = 'check' and contains(details, '"value"')
    union all select cluster, occurred_at from changed_kept_checks where opens_hour
    union all select cluster, read_at from changed_job_clocks
)
where moment is not null
group by cluster
