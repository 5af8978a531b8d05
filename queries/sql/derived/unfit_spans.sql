-- One row per reason why a host was unfit, until its repair was known.
-- key: cluster, host
-- retained: (ended_at < horizon()) is not true
with signs as (
    select
        coalesce(incident_id, event_id) as incident_id, event.cluster, event.host, event.family,
        coalesce(event.occurred_at, seen_at) as occurred_at, event.cleared_at, event.gpu_uuid, event.pci,
        event_name(event.kind, event.code) || ': ' || event.meaning as reason,
        event.kind in ('row_remap_failure', 'amdgpu_bad_pages', 'gpu_memory_worn_out')
            or (event.kind = 'xid' and event.code = 64 and event.message not like '%already pending%') as needs_part,
        -- These stay raised for as long as they are true, through reboots too.
        event.kind in ('gpu_missing', 'gpus_unallocatable', 'node_condition')
            or (origin = 'metric' and event.kind in ('recovery_action', 'driver_mismatch', 'driver_unavailable')) as is_raised
    from events as event
    where role = 'fatal' and coalesce(event.occurred_at, seen_at) is not null
        and (needs_part or is_raised or (needs_repair and (details ->> 'health_code') is not null))
),

checks as (
    select
        cluster, host, occurred_at, severity, message, incident_id, gpu_uuid, pci, details ->> 'check' as name,
        checked_gpu(gpu_uuid, pci, message) as gpu,
        (details ->> 'is_wrong_result') is not null
            or (starts_with(name, 'probe.') and name != 'probe.passive' and (details ->> 'is_timeout') is null) as is_wrong
    from events
    where kind = 'check' and occurred_at is not null
),

-- Only the same check can clear itself, on that GPU or on the whole host.
failed_checks as (
    select
        *,
        least(
            min(occurred_at) filter (severity = 'passed') over (later_checks rows unbounded preceding),
            min(occurred_at) filter (severity = 'passed' and gpu is null) over (
                partition by cluster, host, name order by occurred_at desc, severity rows unbounded preceding
            )
        ) as passed_at
    from checks
    window later_checks as (partition by cluster, host, name, gpu order by occurred_at desc, severity)
    qualify severity = 'failed'
),

opened as (
    select
        fault.cluster, fault.host, 'unresolved_fault' as rule, fault.family, fault.started_at, known_ended_at as cleared_at,
        event_name(kind, code) || ': ' || meaning as reason, incident_id, gpu_uuid, pci, false as needs_replacement
    from faults as fault
    join (
        select incident_id, kind, code, meaning, gpu_uuid, pci from incidents
        union all
        select event_id, kind, code, meaning, gpu_uuid, pci from events where seen_at is not null
    ) using (incident_id)
    union all
    select cluster, host, if(needs_part, 'pending_rma', 'unresolved_fault'), family, occurred_at, cleared_at, reason,
        incident_id, gpu_uuid, pci, true
    from signs
    union all
    -- A GPU that computes wrongly gets most checks right, so a pass clears it only together with a boot.
    select own.cluster, own.host, 'failed_check', 'check', occurred_at,
        case when is_wrong is not true or passed_at > booted_at then passed_at when passed_at <= booted_at then booted_at end,
        concat(message, ' (' || gpu_uuid || ')'), incident_id, gpu_uuid, pci, false
    from failed_checks as own
    asof left join reboots as boot on boot.cluster = own.cluster and boot.host = own.host and occurred_at < booted_at
    union all
    select cluster, host, 'slow_gpu', 'check', started_at, ended_at, evidence, null, gpu_uuid, null, false
    from slow_gpus
    where check_name is not null
    union all
    select cluster, host, 'pending_rma', 'hardware', repaired_at, null, note, null, null, null, true
    from repairs
    where step = 'rma'
),

closed as (
    select
        own.* exclude (cleared_at, gpu_uuid, pci, needs_replacement),
        least(
            cleared_at,
            (
                select min(repaired_at) from repairs
                where repairs.cluster = own.cluster and repairs.host = own.host and repaired_at >= own.started_at
                    and if(needs_replacement, step = 'replace', step != 'rma' and own.rule = 'failed_check')
            ),
            (
                select min(replaced_at) from gpus
                where gpus.cluster = own.cluster and gpus.host = own.host and replaced_at > own.started_at and if(
                    own.gpu_uuid is not null, own.gpu_uuid = gpus.gpu_uuid, own.pci = gpus.pci and own.started_at >= held_from
                )
            )
        ) as ended_at
    from opened as own
    where host is not null
)

from closed
where (ended_at <= started_at) is not true
-- A check that fails every five minutes is one reason.
qualify row_number() over (partition by cluster, host, rule, family, ended_at order by started_at, reason, incident_id) = 1
