-- One row per fault on a host of an unsuccessful attempt, from its arrival there to 5 minutes after it
-- left, unless the attempt is known not to have held the GPU.
-- reads incidents: since last_event_at; back 86400
-- reads events: since occurred_at; back 86400
with candidates as (
    select
        incident_id, cluster, host, started_at, not_before, started_at as incident_at, kind, code, role, cause,
        is_host_wide, is_gpu_only, gpu_uuids, pcis, meaning, message, source, line
    from incidents
    where is_fatal
    union all
    -- A fault that is still being logged meets the jobs that start after it. A late sample is no repeat.
    select
        incident_id, event.cluster, event.host, occurred_at, null, started_at, event.kind, event.code,
        'repeat', event.cause, is_host_wide, is_gpu_only, gpu_uuids, pcis, event.meaning, event.message,
        event.source, event.line
    from events as event
    join incidents using (incident_id)
    where event.role = 'fatal' and event.origin = 'kernel' and occurred_at > started_at
    qualify row_number() over (partition by incident_id, epoch_us(occurred_at) // 60000000 order by occurred_at, event.line, event_id) = 1
    union all
    -- Application errors are frequent, so each counts for itself rather than for its burst.
    select
        incident_id, cluster, host, occurred_at, not_before, occurred_at, kind, code, role, cause,
        coalesce(pci, gpu_uuid) is null, true, [gpu_uuid], [pci], meaning, message, source, line
    from events
    where role in ('application', 'ambiguous') and occurred_at is not null
    qualify row_number() over (
        partition by cluster, host, role, pci, gpu_uuid, epoch_us(occurred_at) // 60000000 order by occurred_at, line, event_id
    ) = 1
),

-- Joining on the day as well keeps the join from pairing all of a host's jobs with all of its faults.
stay_days as (
    select *, unnest(days_between(held_from, plus_seconds(held_until, 3600))) as day
    from suspect_stays
),

met as materialized (
    select
        row_number() over () as meeting_id,
        stay.attempt_id, stay.job_id, stay.raw_id, stay.pods, stay."user", stay.gpus_here, stay.state,
        stay.submitted_at, stay.started_at as job_started_at, stay.ended_at as job_ended_at, fault.*,
        seconds_between(stay.held_until, fault.started_at) as late_seconds,
        seconds_between(fault.started_at, stay.ended_at) as seconds_before_end,
        -- A sampled fault began at some time since the sample before. This much of that span is in the window.
        if(
            fault.not_before < fault.started_at,
            overlap_seconds(fault.not_before, fault.started_at, held_from, plus_seconds(held_until, 300))
                / seconds_between(fault.not_before, fault.started_at),
            1
        ) as share_in_window
    from stay_days as stay
    join candidates as fault
        on fault.cluster = stay.cluster
        and fault.host = stay.host
        and epoch_us(fault.started_at) // 86400000000 = stay.day
    where fault.started_at >= stay.held_from
        and (fault.role != 'repeat' or fault.incident_at < stay.held_from)
        and (
            late_seconds <= 300
            or (fault.not_before <= stay.held_until and late_seconds <= if(share_in_window >= 0.5, 3600, 1200))
        )
),

holdings as (
    select
        met.meeting_id,
        bool_or(list_contains(met.gpu_uuids, held.gpu_uuid) or list_contains(met.pcis, held.pci)) as holds_it,
        -- A dead GPU may be missing from the metrics, so only a full account clears the job.
        bool_and(
            (held.gpu_uuid is not null and met.gpu_uuids[1] is not null)
            or (held.pci is not null and met.pcis[1] is not null)
        ) and count(distinct coalesce(held.gpu_uuid, held.pci)) >= coalesce(floor(max(gpus_here)), 0)
            as is_accounted_for
    from met
    join all_gpu_assignments as held using (cluster, host)
    where (held.job_id in (met.job_id, met.raw_id) or list_contains(met.pods, held.pod))
        and held.started_at <= met.job_ended_at
        and coalesce(held.ended_at, held.started_at) >= met.job_started_at
    group by all
)

select
    met.* exclude (meeting_id, raw_id, pods),
    coalesce(holdings.holds_it, false) as is_known_to_hold,
    -- Hours before the end, the program evidently survived it.
    role in ('application', 'ambiguous') and seconds_before_end <= 1800 and state = 'FAILED' as is_xid_at_the_end,
    coalesce(gpu_uuids[1], pcis[1]) as gpu
from met
left join holdings using (meeting_id)
where not (met.is_gpu_only and met.gpus_here is not distinct from 0)
    and (met.is_host_wide or holdings.holds_it is true or holdings.is_accounted_for is not true)
