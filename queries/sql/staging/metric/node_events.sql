-- One row per node condition, shortage of GPUs and new machine that kube-state-metrics shows.
with boards as (
    select cluster, host, first_at, source
    from metric_states
    where metric = 'node_machine' and detail is not null
    qualify detail != lag(detail) over (partition by cluster, host order by first_at, detail)
),

replacements as (
    select cluster, host, born_at as occurred_at, source from metric_node_lives where is_new_machine
    union all
    -- A cloud may put another machine under the same Node.
    from boards
    where not exists (
        from metric_node_lives as life
        where life.cluster = boards.cluster and life.host = boards.host and is_new_machine
            and abs(seconds_between(since, first_at)) <= gap_seconds
    )
)

select
    cluster, host, if(subject = 'condition', 'node_condition', 'gpus_unallocatable') as kind,
    case
        when subject = 'shortage' then if(is_partial, null, 'all')
        when judgement in ('fatal', 'warning') then nullif(judgement, 'warning')
        else 'harmless'
    end as severity,
    started_at as occurred_at, previous_at as not_before, ended_at as cleared_at, text as message,
    if(subject = 'condition', json_object(
        'type', key, 'status', split_part(text, '=', -1),
        'cause', if(severity = 'harmless', null, cause), 'family', if(severity = 'harmless', null, family)
    ), null) as details,
    source
from metric_node_spans
where subject in ('condition', 'shortage') and not is_told_by_api
union all by name
select *, 'machine_replaced' as kind, 'Another machine took the name' as message
from replacements as own
where not exists (
    from k8s_node_views as api
    where api.cluster = own.cluster and api.host = own.host and api.is_new_node and api.born_at = own.occurred_at
)
