-- One row per name of a job or pod that is still needed from before the horizon, and since when.
-- Landed rows may not name their cluster, so a name counts for all clusters.
with needed as (
    select [job_id, raw_id] as names, job_submitted_at as needed_from
    from jobs
    where (job_ended_at < $horizon) is not true
    union all
    -- The work that a drain waited for, and pods that are no job.
    select [job_id, pod], started_at
    from placements
    left join retention_host_cuts using (cluster, host)
    where coalesce(ended_at, distant_future()) >= coalesce(needed_from, $horizon)
)

select name, plus_seconds(min(needed_from), -$margin) as needed_from
from (select unnest(names) as name, needed_from from needed where needed_from < $horizon)
where name is not null
group by name
