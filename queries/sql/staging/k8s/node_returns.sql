-- One row per Node that took a name which another had had, with the time between them.
select
    cluster, host, source, line,
    previous_at as left_at,
    greatest(
        previous_at,
        joined_at,
        -- It was first seen at work.
        if(not is_down and is_newborn(born_at, ready_changed_at), least(ready_changed_at, observed_at), null)
    ) as joined_at,
    -- The same machine was out of service meanwhile, unless an autoscaler had given it back.
    is_new_machine or exists (
        from k8s_node_spans as span
        where span.cluster = own.cluster and span.host = own.host and span.judgement = 'scale_in' and span.is_planned
            and span.key != '(deletion)' and span.ends_in_deletion and span.last_number between own.number - 2 and own.number - 1
    ) as was_absent
from k8s_node_views as own
where is_new_node and not is_deleted
