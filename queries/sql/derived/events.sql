-- One row per log record or metric change.
select event.*, member.lead_event_id as incident_id
from judged_events as event
left join incident_members as member using (event_id)
order by event_id
