-- One row per log record or metric change.
-- key: cluster, host
-- retained: (occurred_at < horizon()) is not true or incident_id in (select incident_id from incidents)
select event.*, member.lead_event_id as incident_id
from judged_events as event
left join incident_members as member using (event_id)
order by cluster, host, occurred_at
