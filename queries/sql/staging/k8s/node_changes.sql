-- One row per start or end of a drain: a span in which a cordon or taints kept work off a node.
-- key: cluster, host
with holds as (
    select *, key = own_taint() as is_ours
    from k8s_node_spans
    where subject = 'hold'
),

marked as (
    select *, coalesce(started_at > max(until) over earlier, true) as starts_drain
    from holds
    where not is_ours
    window earlier as (
        partition by cluster, host order by started_at, until, key rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(starts_drain::int) over (partition by cluster, host order by started_at) as drain from marked
),

merged as (
    select
        cluster,
        host,
        min(started_at) as started_at,
        max(until) as until,
        array_to_string(list_sort(list(distinct text)), '; ') as holds,
        -- Words such as "autoscaler" must not pass a drain off as planned.
        string_agg(distinct text, '; ' order by text) filter (not is_plan(judgement)) as other_holds,
        first(source order by first_number, key) as source,
        first(line order by first_number, key) as line
    from numbered
    group by cluster, host, drain
    having max(until) > min(started_at)
),

circumstances as (
    select
        merged.*,
        bool_or(sign.is_planned) and not bool_or(coalesce(sign.judgement in ('drain', 'failed_upgrade'), false)) as has_plan,
        bool_or(sign.subject = 'hold' and is_plan(sign.judgement)) as has_planner,
        string_agg(sign.text, '; ' order by sign.judgement, sign.text)
            filter (sign.judgement in ('fatal', 'warning')) as troubles,
        string_agg(sign.text, '; ' order by sign.text) filter (sign.subject = 'condition' and sign.is_planned) as notices,
        min(sign.text) filter (sign.subject = 'down') as down,
        first(sign order by sign.started_at, sign.key) filter (sign.judgement in ('fatal', 'failed_upgrade')) as fault
    from merged
    join k8s_node_spans as sign
        on sign.cluster = merged.cluster
        and sign.host = merged.host
        and sign.key != own_taint()
        and explains_drain(sign.started_at, sign.until, merged.started_at, merged.until)
    group by all
),

explained as (
    select
        cluster, host, started_at, until, source, line,
        is_drain_planned(has_plan, has_planner, fault is not null) as is_planned,
        if(has_plan, concat_ws('; ', notices, holds), unplanned_drain_reason(troubles, has_planner, down, other_holds, holds))
            as reason,
        case when has_plan then null when fault.judgement = 'failed_upgrade' then 'driver' else fault.cause end as cause,
        case when has_plan then 'maintenance' when fault.judgement = 'failed_upgrade' then 'driver' else fault.family end
            as family
    from circumstances
),

-- Our taint is a drain of its own wherever nothing else holds the node.
ours as (
    select
        own.cluster, own.host, since as started_at, least(own.until, min(other.started_at)) as until,
        own.text as reason, own.source, own.line
    from (
        select *, started_at as since from holds where is_ours
        union all
        select own.*, other.until
        from holds as own
        join merged as other using (cluster, host)
        where is_ours and other.until > own.started_at and other.until < own.until
    ) as own
    left join merged as other on other.cluster = own.cluster and other.host = own.host and other.until > since
    group by own.cluster, own.host, since, own.until, own.text, own.source, own.line
    having least(own.until, min(other.started_at)) > since
),

spans as (from explained union all by name from ours)

select cluster, host, 'k8s' as origin, started_at as occurred_at, 'drain' as state, reason, is_planned, cause, family, source, line
from spans
union all
select cluster, host, 'k8s', until, 'up', null, null, null, null, source, line
from spans
where until < distant_future()
