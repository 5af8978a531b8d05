-- Candidate verdicts from faults on the attempt's hosts. See verdicts.sql for the priorities.
with labelled as (
    select *, event_name(kind, code) || ' on ' || host || ': ' || meaning as summary from incidents_in_jobs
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
    if(
        following.gpu is null, summary,
        event_name(kind, code) || ' on ' || xid.host
            || ': usually a program''s bug, but on this GPU such Xids ended the jobs of 3 or more users'
    ),
    xid.started_at,
    message,
    source,
    line
from labelled as xid
left join suspect_gpus as following
    on following.cluster = xid.cluster
    and following.host = xid.host
    and following.gpu = xid.gpu
    and following.started_at = xid.started_at
    and xid.role = 'application'
where is_xid_at_the_end
