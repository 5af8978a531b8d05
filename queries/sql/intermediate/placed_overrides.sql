-- One row per override whose attempt is known. It follows an attempt whose zone or cluster was corrected.
-- window: overrides
-- reads all_overrides: by job_id
with known as (
    select distinct cluster, job_id, submitted_at
    from all_attempts
    where exists (from all_overrides) and job_id in (select job_id from all_overrides)
),

placed as (
    select own.* replace (known.cluster as cluster, known.submitted_at as submitted_at)
    from all_overrides as own
    join known using (job_id)
    -- Zones differ by whole quarters of an hour, and by 26 hours at most.
    where seconds_between(own.submitted_at, known.submitted_at) in (select 900 * range from range(-104, 105))
    qualify (own.cluster, own.submitted_at) = (known.cluster, known.submitted_at)
        or count(*) over (partition by own.cluster, job_id, own.submitted_at, decided_at) = 1
)

select placed.* replace (coalesce(name.host, placed.host) as host)
from placed
left join (select cluster, raw_host, min(host) as host from host_names group by all) as name
    on name.cluster = placed.cluster and name.raw_host = placed.host
