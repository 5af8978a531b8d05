-- One row per unbroken run of observations in which a node was down, held, or had one bad condition.
-- key: cluster, host
with present as (
    select * from k8s_node_views where not is_deleted
),

listed as (
    select cluster, host, number, 'hold' as subject, unnest(from_json(
        holds, '[{"key": "varchar", "text": "varchar", "since": "timestamptz", "is_certain": "boolean"}]'
    ), recursive := true)
    from present
    where holds != '[]'
    union all by name
    select cluster, host, number, 'condition' as subject, unnest(from_json(
        conditions,
        '[{"key": "varchar", "text": "varchar", "since": "timestamptz", "is_fatal": "boolean", "code": "bigint"}]'
    ), recursive := true)
    from present
    where conditions != '[]'
    union all by name
    select cluster, host, number, 'down' as subject, 'Ready' as key, ready_reason as text, ready_changed_at as since
    from present
    where is_down and not is_joining
),

runs as (
    select *, number - dense_rank() over (partition by cluster, host, subject, key order by number) as run
    from listed
),

-- Only the first time is believed: lastTransitionTime can reset while a node stays bad.
gathered as (
    select
        cluster, host, subject, key,
        min(number) as first_number,
        max(number) as last_number,
        first(since order by number, since) filter (since is not null) as since,
        first(text order by number, text) as text,
        first(code order by number, code) as code,
        bool_or(is_fatal) as is_fatal,
        bool_or(is_certain) as is_certain
    from runs
    group by cluster, host, subject, key, run
)

select
    gathered.* exclude (since, is_certain),
    case
        when since is null or since > opening.observed_at then opening.observed_at
        when opening.previous_at is null or since >= if(subject = 'hold', opening.previous_at, opening.previous_stamp)
            then since
        else opening.earliest_at
    end as started_at,
    greatest(
        if(closing.number is null, null, started_at),
        if(
            subject = 'down' and not closing.is_deleted
                and closing.ready_changed_at between closing.previous_stamp and closing.observed_at,
            closing.ready_changed_at,
            closing.earliest_at
        )
    ) as ended_at,
    closing.is_deleted as ends_in_deletion,
    opening.source,
    opening.line
from gathered
join k8s_node_views as opening
    on opening.cluster = gathered.cluster and opening.host = gathered.host and opening.number = first_number
left join k8s_node_views as closing
    on closing.cluster = gathered.cluster and closing.host = gathered.host and closing.number = last_number + 1
left join k8s_node_views as before
    on before.cluster = gathered.cluster and before.host = gathered.host and before.number = first_number - 1
-- A taint that a node has always had, and whose name tells of no trouble, only steers work.
where subject != 'hold' or is_certain or before.uid = opening.uid
