-- One row per incident that began on a host of an unsuccessful attempt, from its start to 5 minutes
-- after its end, unless the attempt is known not to have held the GPU.
with candidates as (
    -- Application errors are frequent, so each counts for itself rather than for its burst.
    select
        incident_id, cluster, host, started_at, not_before, kind, code, role, cause, is_host_wide,
        gpu_uuids, pcis,
        meaning, message, source, line
    from incidents
    where is_fatal
    union all
    select
        incident_id, cluster, host, occurred_at, not_before, kind, code, role, cause,
        coalesce(pci, gpu_uuid) is null,
        [gpu_uuid], [pci], meaning, message, source, line
    from events
    where role in ('application', 'ambiguous') and occurred_at is not null
    qualify row_number() over (
        partition by cluster, host, role, pci, gpu_uuid, epoch_us(occurred_at) // 60000000 order by event_id
    ) = 1
),

-- Joining on the day as well keeps the join from pairing all of a host's jobs with all of its faults.
stay_days as (
    select *, unnest(generate_series(epoch_us(started_at) // 86400000000,
        (epoch_us(ended_at) + 1200000000) // 86400000000)) as day
    from suspect_stays
),

met as (
    select
        row_number() over () as meeting_id,
        stay.attempt_id, stay.job_id, stay.raw_id, stay.pods, stay."user", stay.gpus,
        stay.started_at as job_started_at, stay.ended_at as job_ended_at, candidates.*
    from stay_days as stay
    join candidates
        on candidates.cluster = stay.cluster
        and candidates.host = stay.host
        and epoch_us(candidates.started_at) // 86400000000 = stay.day
    where candidates.started_at >= stay.started_at
        -- A sample up to 20 minutes late counts when the fault can have begun before the end.
        and seconds_between(stay.ended_at,
            candidates.started_at) <= if(candidates.not_before <= stay.ended_at, 1200, 300)
),

holdings as (
    select
        met.meeting_id,
        bool_or(list_contains(met.gpu_uuids, held.gpu_uuid) or list_contains(met.pcis, held.pci)) as holds_it,
        bool_and(
            (held.gpu_uuid is not null and met.gpu_uuids[1] is not null)
            or (held.pci is not null and met.pcis[1] is not null)
        ) as is_comparable,
        count(distinct coalesce(held.gpu_uuid, held.pci)) as gpus_seen
    from met
    join all_gpu_assignments as held using (cluster, host)
    where (held.job_id in (met.job_id, met.raw_id) or list_contains(met.pods, held.pod))
        and held.started_at <= met.job_ended_at
        and coalesce(held.ended_at, held.started_at) >= met.job_started_at
    group by all
)

select met.* exclude (meeting_id, raw_id, pods), coalesce(holdings.holds_it, false) as is_known_to_hold
from met
left join holdings using (meeting_id)
where met.is_host_wide
    or (
        met.gpus is distinct from 0
        and (holdings.holds_it is true or holdings.is_comparable is not true)
    )
