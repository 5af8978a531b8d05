-- One row per start or end of a span in which a cordon or taints kept work off a Kubernetes node.
-- key: cluster, host
with marked as (
    select *, coalesce(started_at > max(until) over earlier, true) as starts_drain
    from metric_node_spans
    -- Only the API's reader knows which taints a site uses for placement.
    where subject = 'hold' and (key = 'cordon' or not is_told_by_api)
        and (judgement is distinct from 'drain' or (cluster, host) not in (select cluster, host from k8s_node_views))
    window earlier as (
        partition by cluster, host order by started_at, until, key rows between unbounded preceding and 1 preceding
    )
),

merged as (
    select
        cluster, host, min(started_at) as started_at, max(until) as until, min(source) as source,
        string_agg(distinct text, '; ' order by text) as holds,
        string_agg(distinct text, '; ' order by text) filter (coalesce(judgement, 'drain') = 'drain') as other_holds
    from (select *, sum(starts_drain::int) over (partition by cluster, host order by started_at) as drain from marked)
    group by cluster, host, drain
),

circumstances as (
    select
        merged.*,
        bool_or(sign.is_planned) and not bool_or(coalesce(sign.judgement = 'drain', false)) as has_plan,
        bool_or(sign.subject = 'hold' and is_plan(sign.judgement)) as has_planner,
        string_agg(sign.text, '; ' order by sign.judgement, sign.text)
            filter (sign.judgement in ('fatal', 'warning') and not sign.is_told_by_api) as troubles,
        min(sign.text) filter (sign.subject = 'down') as down,
        first(sign order by sign.started_at, sign.key) filter (sign.judgement = 'fatal' and not sign.is_told_by_api) as fault
    from merged
    join metric_node_spans as sign
        on sign.cluster = merged.cluster and sign.host = merged.host
        and explains_drain(sign.started_at, sign.until, merged.started_at, merged.until)
    group by all
)

select
    cluster, host, 'k8s' as origin, started_at as occurred_at, 'drain' as state,
    if(has_plan, holds, unplanned_drain_reason(troubles, has_planner, down, other_holds, holds)) as reason,
    is_drain_planned(has_plan, has_planner, fault is not null) as is_planned,
    if(has_plan, null, fault.cause) as cause,
    if(has_plan, 'maintenance', fault.family) as family,
    source
from circumstances
union all by name
select cluster, host, 'k8s' as origin, until as occurred_at, 'up' as state, source
from merged
where until < distant_future()
union all by name
-- The API reports cordons and their ends, but is silent on a node that it only ever saw in service.
select cluster, host, 'k8s' as origin, taken_over_at as occurred_at, 'up' as state, change.source
from metric_changes as change
join metric_handovers as handover using (cluster, host)
where metric = 'node_cordoned' and value > 0 and next_at is null
    and not exists (
        from k8s_node_spans as span
        where span.subject = 'hold' and span.cluster = handover.cluster and span.host = handover.host
            and span.started_at <= taken_over_at and span.until >= change.last_at
    )
