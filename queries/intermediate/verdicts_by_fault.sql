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
    where role != 'fatal' and seconds_before_end <= 1800 and attempts.state = 'FAILED'
),

-- On a shared host an Xid can be a neighbour's, so each one speaks for one user: whose job ended nearest.
strikes as (
    select cluster, host, coalesce(gpu_uuids[1], pcis[1]) as gpu, started_at,
        first("user" order by not is_known_to_hold, abs(seconds_before_end), "user") as "user"
    from at_the_end
    where role = 'application' and gpu is not null
    group by all
),

-- "Follows one GPU": three users within 28 days, and most of the host's strikes in that time.
-- A busy host collects honest bugs on every GPU.
following as (
    select own.cluster, own.host, own.gpu, own.started_at
    from strikes as own
    join strikes as other using (cluster, host)
    where abs(seconds_between(own.started_at, other.started_at)) <= 28 * 86400
    group by all
    having count(distinct other."user") filter (other.gpu = own.gpu) >= 3
        and count(*) filter (other.gpu = own.gpu) > 0.75 * count(*)
)

select
    attempt_id,
    20 as priority,
    epoch_us(started_at) as tiebreak,
    cause,
    'fatal_incident' as rule,
    if(seconds_before_end <= 600, 'high', 'medium') as confidence,
    host as culprit_host,
    incident_id,
    summary,
    started_at as evidence_at,
    message as evidence,
    source,
    line
from labelled
where role = 'fatal'

union all

select
    attempt_id,
    case when following.gpu is not null then 55 when role = 'application' then 70 else 80 end,
    epoch_us(xid.started_at),
    if(following.gpu is not null, 'hardware', cause),
    case when following.gpu is not null then 'xid_follows_gpu' when role = 'application' then 'application_xid' else 'ambiguous_xid' end,
    if(role = 'application', 'medium', 'low'),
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
