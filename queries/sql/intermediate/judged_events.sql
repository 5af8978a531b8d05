-- One row per event, with what the catalog makes of it.
with judged as (
    select
        event.* replace (coalesce(event.repeats, 1) as repeats),
        rule.role,
        rule.needs_repair,
        rule.meaning,
        coalesce(nullif(reason.cause, 'unknown'),
            if(rule.role = 'fatal' and rule.cause = 'unknown', 'hardware', rule.cause))
            as cause,
        coalesce(reason.family, rule.family) as family
    from due_events as event
    left join hosts using (cluster, host)
    join event_rules as rule
        on rule.kind = event.kind
        and rule.code is not distinct from event.code
        and rule.severity is not distinct from event.severity
        and rule.model is not distinct from hosts.model
    left join reason_rules as reason
        on reason.reason = if(event.kind = 'node_condition', event.message, null)
        and reason.model is not distinct from hosts.model
),

-- Straight after a refused peer access (137), a contained error (94) need not be ECC.
after_peer_access as (
    select distinct contained.cluster, contained.host, contained.occurred_at
    from (select * from judged where kind = 'xid' and code = 94) as contained
    asof join (select * from judged where kind = 'xid' and code = 137) as refused
        on refused.cluster = contained.cluster
        and refused.host = contained.host
        and plus_seconds(contained.occurred_at, 1) >= refused.occurred_at
    where seconds_between(refused.occurred_at, contained.occurred_at) <= 10
)

select
    -- One host's news leaves the ids of the others alone.
    host_number * 1000000000 + row_number() over (
        partition by host_number order by judged.occurred_at, uptime_s, origin, line, kind, code, pci, gpu_uuid, message
    ) as event_id,
    judged.* replace (
        if(doubted.host is null, role, 'ambiguous') as role,
        if(doubted.host is null, cause, 'unknown') as cause
    )
from judged
join host_numbers as numbers on numbers.cluster = judged.cluster and numbers.host is not distinct from judged.host
left join after_peer_access as doubted
    on doubted.cluster = judged.cluster
    and doubted.host = judged.host
    and doubted.occurred_at = if(kind = 'xid' and code = 94, judged.occurred_at, null)
