-- One row per span in which kube-state-metrics showed a node down, held, short of GPUs, or with one condition.
-- key: cluster, host
with states as (
    select series_id, cluster, host, metric, detail, value, first_at, last_at, source,
        lead(first_at) over (partition by series_id order by first_at) as later_at
    from metric_states
    where metric = 'node_condition'
),

-- Some agents clear a condition by removing it, so its series stops while the node's others go on.
removals as (
    select series_id, state.cluster, state.host, -1 as value, plus_seconds(state.last_at, usual_seconds) as removed_at
    from states as state
    join metric_spans as span
        on span.cluster = state.cluster and span.host = state.host and state.last_at between span.first_at and span.last_at
    where scope = 'node' and seconds_between(state.last_at, least(later_at, span.last_at)) > gap_seconds
),

answers as (
    select
        *,
        lag(last_at) over (partition by series_id order by first_at) as previous_at,
        max(last_at) over (partition by series_id) as series_last_at
    from (from states union all by name select * exclude (removed_at), removed_at as first_at, removed_at as last_at from removals)
),

-- An agent that could not run its check has cleared nothing.
conditions as (
    select * replace (coalesce(lead(previous_at) over in_order, series_last_at) as last_at), lead(first_at) over in_order as next_at
    from (from answers where value != 2 qualify value is distinct from lag(value) over (partition by series_id order by first_at))
    window in_order as (partition by series_id order by first_at)
),

shown as (
    select
        cluster, host, 'down' as subject, 'Ready' as key, if(is_silent, 'NodeStatusUnknown', 'NodeNotReady') as text,
        first_at, last_at, previous_at, next_at, source
    from metric_changes
    left join (select cluster, host, first_at, value = 2 as is_silent from answers where detail = 'Ready')
        using (cluster, host, first_at)
    where metric = 'node_ready' and value = 0
    union all by name
    select cluster, host, 'hold' as subject, 'cordon' as key, 'cordoned' as text, first_at, last_at, previous_at, next_at, source
    from metric_changes
    where metric = 'node_cordoned' and value > 0
    union all by name
    -- A taint has a series only while it is there.
    select cluster, host, 'hold' as subject, type as key, text, judgement, first_at, last_at, source
    from metric_states
    join metric_node_rules using (metric, detail, value)
    where metric = 'node_taint' and value > 0 and judgement != 'ignored' and type != own_taint()
    union all by name
    select cluster, host, 'condition' as subject, type as key, text, judgement, cause, family, settles, first_at, last_at,
        previous_at, next_at, source
    from conditions
    join metric_node_rules using (metric, detail, value)
    where judgement is not null
    union all by name
    select *, 'shortage' as subject, 'fatal' as judgement, (
        select min(observed_at) from k8s_node_views as later
        where later.cluster = own.cluster and later.host = own.host and observed_at > own.last_at
            and gpu_allocatable >= greatest(expected, 1)
    ) as whole_again_at
    from metric_node_shortages as own
),

dated as (
    select
        shown.* replace (coalesce(shown.source, life.source) as source, least(shown.last_at, life.last_at) as last_at),
        greatest(first_at, since) as seen_from,
        seen_from < joined_at and may_come_of_joining(subject, judgement, settles) is true as is_deferred,
        if(is_deferred, joined_at, seen_from) as started_at,
        plus_seconds(least(shown.last_at, life.last_at), life.usual_seconds) as missed_at,
        has_left and shown.last_at >= life.last_at as ends_in_deletion,
        case
            when life.until < distant_future() and ends_in_deletion then missed_at
            -- Where the samples stop, what follows is unknown rather than down.
            when subject = 'down' and seconds_between(shown.last_at, next_at) <= gap_seconds then next_at
            when subject = 'down' and (next_at is not null or has_left or taken_over_at is not null) then missed_at
            when next_at is not null then next_at
            -- The API says whether it went on.
            when subject = 'condition' then taken_over_at
            when subject = 'shortage' and taken_over_at is not null then whole_again_at
            when subject = 'hold' and key != 'cordon' and (missed_at <= life.last_at or taken_over_at is not null) then missed_at
            when subject = 'hold' and has_left and taken_over_at is null then missed_at
        end as ended_at,
        coalesce(ended_at, distant_future()) as until,
        seconds_between(started_at, coalesce(ended_at, shown.last_at)) as seconds,
        life.joined_at,
        life.gap_seconds
    from shown
    left join metric_node_lives as life
        on life.cluster = shown.cluster and life.host = shown.host and first_at < life.until and shown.last_at >= since
    left join metric_handovers as handover on handover.cluster = shown.cluster and handover.host = shown.host
),

lasting as materialized (
    from dated as own
    where (not is_deferred or seconds > 0) and (
        has_settled(settles, seconds) and ended_at is not null and not ends_in_deletion and (
            is_just_booted(joined_at, started_at) or exists (
                from dated as down
                where down.cluster = own.cluster and down.host = own.host and down.subject = 'down'
                    and own.started_at between down.started_at and plus_seconds(down.until, boot_seconds())
            )
        )
    ) is not true
)

select
    cluster, host, subject, key, text, judgement, cause, family, is_partial, previous_at,
    started_at, ended_at, until, ends_in_deletion, source,
    outlasts_shutdown(seconds) as is_long,
    is_plan(judgement) and not exists (
        from lasting as sick
        where sick.cluster = own.cluster and sick.host = own.host
            and is_sick_by(sick.subject, sick.judgement, sick.started_at, sick.until, own.started_at)
    ) as is_planned,
    -- The API's account has the messages and labels, and so is the better one.
    exists (
        from k8s_node_spans as api
        where api.cluster = own.cluster and api.host = own.host and api.subject = own.subject
            and api.started_at <= own.started_at and own.started_at <= api.until
            and (own.subject != 'condition' or starts_with(api.key, own.key || '/'))
    ) as is_told_by_api
from lasting as own
