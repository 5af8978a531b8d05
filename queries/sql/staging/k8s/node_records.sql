-- One row per span in which a node was not Ready, was left by a failed upgrade, or had yet to register again.
-- key: cluster, host
with stranded as (
    select distinct down.cluster, down.host, down.first_number
    from k8s_node_spans as down
    join fact_k8s_pods as pod
        on pod.cluster = down.cluster and pod.host = down.host and pod.placed_at < down.started_at
        and coalesce(pod.finished_at, greatest(pod.stamped_at, pod.seen_at, pod.listed_at)) >= down.started_at
    where down.subject = 'down' and pod.gpus is distinct from 0
),

downs as (
    select
        down.cluster, down.host, down.started_at, down.ended_at, down.source, down.line,
        coalesce(bool_or(other.judgement = 'scale_in' and other.key != '(deletion)' and (
            (outlasts_shutdown(down.seconds) and not down.may_have_left)
            or (stranded.host is not null and outlasts_spot_notice(other.started_at, down.started_at))
        )), false) and not bool_or(other.judgement is not distinct from 'maintenance') as has_died,
        down.is_planned or not has_died and coalesce(bool_or(other.is_planned and if(
            other.judgement = 'scale_in',
            -- One that came back had not been shut down.
            down.ends_in_deletion is not false,
            down.ends_in_deletion or not outlasts_shutdown(down.seconds)
        )), false) as is_expected,
        concat_ws('; ', down.text, string_agg(other.text, '; ' order by other.text)
            filter (other.judgement = 'fatal')) as fault_reason,
        concat_ws('; ', string_agg(other.text, '; ' order by other.text) filter (other.is_planned), down.text)
            as plan_reason,
        bool_or(other.judgement = 'fatal') as has_fault,
        first(other order by other.started_at, other.key) filter (other.judgement = 'fatal') as fault
    from k8s_node_spans as down
    left join stranded using (cluster, host, first_number)
    left join k8s_node_spans as other
        on other.cluster = down.cluster
        and other.host = down.host
        and other.subject != 'down'
        and if(
            other.is_planned or other.first_number is null,
            other.started_at <= down.started_at and down.started_at <= other.until,
            down.first_number between other.first_number and other.last_number
        )
    where down.subject = 'down'
    group by down.cluster, down.host, down.started_at, down.ended_at, down.first_number, down.text, down.is_planned,
        down.source, down.line
)

select
    cluster, host, 'k8s' as origin, started_at, ended_at, 'down' as state,
    case when is_expected then true when has_fault then false end as is_planned,
    fault.cause, fault.family, if(is_expected, plan_reason, fault_reason) as reason, source, line
from downs

union all

select cluster, host, 'k8s', started_at, ended_at, 'drained', false, 'driver', 'driver', text, source, line
from k8s_node_spans
where judgement = 'failed_upgrade'

union all

select
    cluster, host, 'k8s', left_at, joined_at, 'drained', null, null, null, 'the node was deleted and registered again',
    source, line
from k8s_node_returns
where not was_absent
