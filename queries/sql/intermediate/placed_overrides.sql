-- One row per override whose attempt is known. It follows an attempt whose zone or cluster was corrected.
-- window: overrides
-- reads all_overrides: by job_id
with names as (
    select cluster, raw_host, min(host) as host from host_names group by all
),

known as (
    select attempt.cluster, job_id, submitted_at, ended_at, list(names.host) as hosts
    from (
        select cluster, job_id, submitted_at, ended_at, unnest(coalesce(hosts, [null])) as raw_host
        from all_attempts
        where exists (from all_overrides) and job_id in (select job_id from all_overrides)
    ) as attempt
    left join names using (cluster, raw_host)
    group by all
),

compared as (
    select
        own.* replace (known.cluster as cluster, known.submitted_at as submitted_at),
        (own.cluster, own.submitted_at) = (known.cluster, known.submitted_at) as has_key,
        seconds_between(own.submitted_at, known.submitted_at) as shift_seconds,
        -- Zones differ by whole quarters of an hour, and by 26 hours at most.
        coalesce(
            shift_seconds % 900 = 0 and abs(shift_seconds) <= 26 * 3600
                and shift_seconds = seconds_between(own.ended_at, known.ended_at)
                and (ran_on is null or list_contains(known.hosts, ran_on_now.host)),
            false
        ) as is_alike,
        hash(own) as override_id
    from all_overrides as own
    join known using (job_id)
    left join names as ran_on_now on ran_on_now.cluster = known.cluster and ran_on_now.raw_host = ran_on
),

placed as (
    select * exclude (has_key, shift_seconds, is_alike, override_id)
    from compared
    qualify if(count(*) filter (is_alike) over (partition by override_id) = 1, is_alike, has_key)
)

select distinct placed.* replace (coalesce(names.host, placed.host) as host)
from placed
left join names on names.cluster = placed.cluster and names.raw_host = placed.host
