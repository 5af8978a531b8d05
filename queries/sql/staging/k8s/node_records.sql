-- One row per span in which a node was not Ready, or was deleted and had yet to come back under its name.
-- key: cluster, host
select
    down.cluster,
    down.host,
    'k8s' as origin,
    down.started_at,
    down.ended_at,
    'down' as state,
    concat_ws('; ', down.text, string_agg(condition.text, '; ' order by condition.text)) as reason,
    down.source,
    down.line
from k8s_node_spans as down
left join k8s_node_spans as condition
    on condition.cluster = down.cluster
    and condition.host = down.host
    and condition.is_fatal
    and down.first_number between condition.first_number and condition.last_number
where down.subject = 'down'
group by down.cluster, down.host, down.started_at, down.ended_at, down.first_number, down.text, down.source, down.line

union all

select
    gone.cluster,
    gone.host,
    'k8s',
    gone.observed_at,
    greatest(gone.observed_at, least(back.ready_changed_at, back.observed_at)),
    'drained',
    'the node was deleted and registered again',
    gone.source,
    gone.line
from (select * from k8s_node_views where is_deleted) as gone
asof join (select * from k8s_node_views where not (is_deleted or is_joining)) as back
    on back.cluster = gone.cluster and back.host = gone.host and gone.number < back.number
