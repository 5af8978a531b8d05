-- One row per unbroken run of observations in which a node was down, held, short of GPUs, or had one condition.
-- key: cluster, host
with present as (
    select * from k8s_node_views where not is_deleted
),

worded as (
    select cluster, host, uid, number, model, 'hold' as subject, unnest(from_json(
        holds, '[{"key": "varchar", "text": "varchar", "since": "timestamptz", "is_certain": "boolean"}]'
    ), recursive := true)
    from present
    where holds != '[]'
    union all by name
    select cluster, host, uid, number, model, 'condition' as subject,
        unnest(from_json(conditions, '[{"text": "varchar", "since": "timestamptz"}]'), recursive := true)
    from present
    where conditions != '[]'
),

judged as materialized (
    select
        worded.* replace (coalesce(key, concat_ws('/', type, judgement, family, xid)) as key),
        type, judgement, cause, family, xid, settles, true as counts
    from worded
    join k8s_node_rules as rule
        on rule.subject = worded.subject and wording = coalesce(key, text) and rule.model is not distinct from worded.model
),

-- An agent that could not run its check has cleared nothing.
unchecked as (
    select * exclude (run), min(number) over (partition by cluster, host, uid, type, run) - 1 as checked_number
    from (
        select *, number - row_number() over (partition by cluster, host, uid, type order by number) as run
        from (select cluster, host, uid, number, unnest(unchecked ->> '$[*]') as type from present where unchecked != '[]')
    )
),

listed as (
    from judged
    union all by name
    select judged.* replace (unchecked.number as number)
    from unchecked
    join judged using (cluster, host, uid, type)
    where judged.number = checked_number
    union all by name
    select cluster, host, uid, number, 'down' as subject, 'Ready' as key, ready_reason as text, ready_changed_at as since,
        true as counts
    from present
    where is_down
    union all by name
    select
        cluster, host, uid, number, 'shortage' as subject, machine::varchar as key, 'fatal' as judgement,
        if(gpu_allocatable = 0, 'No GPU is allocatable', gpu_allocatable || ' of ' || gpus_expected || ' GPUs are allocatable')
            as text,
        gpu_allocatable > 0 as is_partial,
        -- Whoever holds a node may stop its plugin.
        not is_down and (is_partial or not is_held) as counts,
        seconds_between(greatest(observed_at, joined_at), seen_until) as seconds,
        is_just_booted(ready_changed_at, observed_at) as follows_boot,
        is_recut
    from present
    where lacks_gpus
),

runs as (
    select *, number - dense_rank() over (partition by cluster, host, uid, subject, key order by number) as run
    from listed
),

-- Only the first time is believed: lastTransitionTime can reset while a node stays bad.
gathered as (
    select
        cluster, host, subject, key,
        min(number) filter (counts) as first_number,
        max(number) as last_number,
        first(since order by number, since) filter (since is not null) as since,
        first(text order by is_partial desc, number, text) filter (counts) as text,
        min(judgement) as judgement,
        min(cause) as cause,
        min(family) as family,
        min(xid) as code,
        bool_and(settles) as settles,
        bool_or(is_certain) as is_certain,
        bool_or(is_partial) as is_partial,
        bool_or(follows_boot) filter (counts) as follows_boot,
        bool_or(is_recut) is true as is_recut,
        sum(greatest(seconds, 0)) filter (counts) as short_seconds
    from runs
    group by cluster, host, uid, subject, key, run
),

dated as (
    select
        gathered.*,
        case
            when since is null or since > opening.observed_at then opening.observed_at
            when opening.previous_at is null or since >= if(subject = 'hold', opening.previous_at, opening.previous_stamp)
                then since
            else opening.earliest_at
        end as seen_from,
        opening.is_joining and may_come_of_joining(subject, judgement, settles) as is_deferred,
        if(is_deferred, greatest(seen_from, opening.joined_at), seen_from) as started_at,
        greatest(
            if(closing.number is null, null, started_at),
            case
                when closing.is_new_node then closing.previous_at
                when subject = 'down' and not closing.is_deleted
                    and closing.ready_changed_at between closing.previous_stamp and closing.observed_at
                    then closing.ready_changed_at
                else closing.earliest_at
            end
        ) as ended_at,
        coalesce(ended_at, distant_future()) as until,
        seconds_between(started_at, coalesce(ended_at, latest.seen_until)) as seconds,
        closing.is_deleted or closing.is_new_node or closing.machine != opening.machine as ends_in_deletion,
        coalesce(before.uid = opening.uid, false) as was_seen_to_begin,
        opening.is_down or is_just_booted(opening.ready_changed_at, started_at) as begins_at_boot,
        latest.via = 'snapshot' and closing.number is null as may_have_left,
        opening.source,
        opening.line
    from gathered
    join k8s_node_views as opening
        on opening.cluster = gathered.cluster and opening.host = gathered.host and opening.number = first_number
    join k8s_node_views as latest
        on latest.cluster = gathered.cluster and latest.host = gathered.host and latest.number = last_number
    left join k8s_node_views as closing
        on closing.cluster = gathered.cluster and closing.host = gathered.host and closing.number = last_number + 1
    left join k8s_node_views as before
        on before.cluster = gathered.cluster and before.host = gathered.host and before.number = first_number - 1
),

lasting as materialized (
    select *, subject = 'down' and contains(text, 'node is shutting down') and ends_in_deletion is true as is_shut_down
    from dated
    where (not is_deferred or seconds > 0) and case subject
        -- A taint that a node has always had, and whose name tells of no trouble, only steers work.
        when 'hold' then is_certain or (was_seen_to_begin and not is_deferred)
        when 'condition' then (has_settled(settles, seconds) and begins_at_boot and not ends_in_deletion) is not true
        when 'shortage' then short_seconds >= shortage_grace_seconds(follows_boot, is_recut, is_partial)
            or (is_partial and not is_recut and ends_in_deletion is not false)
            or (ended_at is null and not (was_seen_to_begin or follows_boot))
        else true
    end
    union all by name
    -- A taint is how a DRA driver withholds a GPU.
    select
        cluster, host, 'shortage' as subject, device as key, device || ' is tainted ' || taints as text, 'fatal' as judgement,
        true as is_partial, tainted_at as started_at, if(untainted_at < tainted_at, tainted_at, untainted_at) as ended_at,
        coalesce(ended_at, distant_future()) as until, source, line
    from k8s_dra_devices
    where starts_taint
)

select
    cluster, host, subject, key, first_number, last_number, text, judgement, cause, family, code, is_partial,
    started_at, ended_at, until, seconds, ends_in_deletion, may_have_left, source, line,
    (is_plan(judgement) or is_shut_down is true) and not exists (
        from lasting as sick
        where sick.cluster = own.cluster and sick.host = own.host and not (sick.subject = 'down' and sick.is_shut_down)
            and is_sick_by(sick.subject, sick.judgement, sick.started_at, sick.until, own.started_at)
    ) as is_planned
from lasting as own
