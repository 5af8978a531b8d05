-- The jobs that a host still held when its marks moved. No rule looks two hours past an attempt's end.
insert into due_jobs
with moves as (
    select cluster, host, plus_seconds(min(moment), -7200) as since from moved_marks group by all
),

recent as (
    select cluster, job_id, hosts, if(ended_at is null, distant_future(), greatest(started_at, ended_at)) as until
    from jobs
    join (select cluster, min(since) as since from moves group by all) using (cluster)
    where until >= since
)

select cluster, job_id
from (select cluster, job_id, unnest(hosts) as host, until from recent)
join moves using (cluster, host)
where until >= since
except from due_jobs
