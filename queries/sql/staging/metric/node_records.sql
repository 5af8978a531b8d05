-- One row per span in which a Kubernetes node was not Ready.
-- key: cluster, host
with not_ready as (
    select *, exists (
        from metric_placements as pod
        where pod.cluster = own.cluster and pod.host = own.host and pod.started_at < own.started_at
            and coalesce(pod.ended_at, distant_future()) > plus_seconds(own.started_at, 60)
    ) as has_pods
    from metric_node_spans as own
    where subject = 'down' and not is_told_by_api
),

downs as (
    select
        down.cluster, down.host, down.text, down.started_at, down.ended_at, down.source,
        string_agg(other.text, '; ' order by other.text) filter (other.is_planned and if(
            other.judgement = 'scale_in',
            (down.ends_in_deletion or down.ended_at is null) and not down.is_long
                and not (has_pods and outlasts_spot_notice(other.started_at, down.started_at)),
            down.ends_in_deletion or not down.is_long
        )) as plan,
        first(other order by other.started_at, other.key) filter (other.judgement = 'fatal') as fault
    from not_ready as down
    left join metric_node_spans as other
        on other.cluster = down.cluster and other.host = down.host
        and other.started_at <= down.started_at and down.started_at <= other.until
    group by all
)

select
    cluster, host, 'k8s' as origin, started_at, ended_at, 'down' as state,
    case when plan is not null then true when fault is not null then false end as is_planned,
    fault.cause, fault.family,
    concat_ws('; ', plan, text) as reason,
    source
from downs
