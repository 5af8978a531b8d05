-- One fingerprint per fact about a host that the rows of its jobs rest on, and the moment from which it counts.
-- A span has one for each end, so that its growing does not reach back to its start.
select cluster, host, valid_from as moment, hash(cluster, host, valid_from, pool, model, rack) as mark
from host_spans
where coalesce(pool, model, rack) is not null or valid_from > distant_past()
union all
select cluster, host, started_at, hash(cluster, host, started_at, driver_version) from driver_spans
union all
select cluster, host, started_at, hash(incident) from (select * exclude (last_event_at, events) from incidents) as incident
where is_fatal
union all
select cluster, host, occurred_at, hash(event) from events as event
where role in ('fatal', 'application', 'ambiguous') and occurred_at is not null
union all
select cluster, host, started_at, hash(record) from (select * exclude (ended_at) from outage_records) as record
union all
select cluster, host, drained_at, hash(cluster, host, requested_at, drained_at) from drains where drained_at is not null
union all
select cluster, host, occurred_at, hash(notice) from job_notices as notice where host is not null
union all
select cluster, host, moment, hash(edge)
from (
    select cluster, host, subject, started_at, unnest([0, 1]) as side, unnest([started_at, ended_at]) as moment
    from coverage
    where subject in ('kernel', 'metrics')
) as edge
union all
select cluster, host, moment, hash(edge)
from (
    select * exclude (ended_at, source, line), unnest([started_at, coalesce(ended_at, started_at)]) as moment
    from all_gpu_assignments
) as edge
