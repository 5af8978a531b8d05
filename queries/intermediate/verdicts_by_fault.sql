-- Candidate verdicts from faults on the attempt's hosts. See verdicts.sql for the priorities.
with labelled as (
    select
        *,
        event_name(kind, code) || ' on ' || host || ': ' || meaning as summary,
        seconds_between(started_at, job_ended_at) as seconds_before_end
    from incidents_in_jobs
),

-- Hours before the end, the program evidently survived it.
at_the_end as (
    select labelled.*
    from labelled
    join attempts using (attempt_id)
    where role in ('application', 'ambiguous') and seconds_before_end <= 1800 and attempts.state = 'FAILED'
),

-- On a shared host an Xid can be a neighbour's, so each one speaks for one user: whose job ended nearest.
strikes as (
    select cluster, host, coalesce(gpu_uuids[1], pcis[1]) as gpu, started_at,
        first("user" order by not is_known_to_hold, abs(seconds_before_end), "user") as "user"
    from at_the_end
    where role = 'application' and gpu is not null
    group by all
),

users_struck as (
    select own.cluster, own.host, own.gpu, own.started_at, other.gpu as other_gpu,
        count(distinct other."user") as users
    from strikes as own
    join strikes as other using (cluster, host)
    where abs(seconds_between(own.started_at, other.started_at)) <= 28 * 86400
    group by all
),

-- "Follows one GPU": three users within 28 days. A busy host collects honest bugs on every GPU,
-- so they must also be more than twice as many as on any other.
following as (
    select cluster, host, gpu, started_at, count(*) > 1 as has_company
    from users_struck
    group by all
    having max(if(other_gpu = gpu, users, 0)) > greatest(2, 2 * max(if(other_gpu = gpu, 0, users)))
)

select
    attempt_id,
    if(role = 'fatal', 20, 25) as priority,
    epoch_us(started_at) as tiebreak,
    cause,
    if(role = 'fatal', 'fatal_incident', 'ongoing_incident') as rule,
    case
        when share_in_window < 0.5 then 'low'
        when role = 'fatal' and share_in_window = 1 and seconds_before_end <= 600 then 'high'
        else 'medium'
    end as confidence,
    host as culprit_host,
    incident_id,
    summary,
    started_at as evidence_at,
    message as evidence,
    source,
    line
from labelled
where role in ('fatal', 'repeat')

union all

select
    attempt_id,
    case
        when following.gpu is not null then 55
        -- The refused peer access that casts doubt on a contained error does not settle the matter.
        when role = 'ambiguous' and code = 94 then 68
        when role = 'application' then 70
        else 80
    end,
    epoch_us(xid.started_at),
    if(following.gpu is not null, 'hardware', cause),
    if(following.gpu is not null, 'xid_follows_gpu', role || '_xid'),
    if(role = 'application' and following.has_company is not true, 'medium', 'low'),
    if(following.gpu is not null, xid.host, null),
    incident_id,
    summary,
    xid.started_at,
    message,
    source,
    line
from at_the_end as xid
left join following
    on following.cluster = xid.cluster
    and following.host = xid.host
    and following.gpu = coalesce(xid.gpu_uuids[1], xid.pcis[1])
    and following.started_at = xid.started_at
    and xid.role = 'application'
