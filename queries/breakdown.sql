-- The GPU-hours of a scope, one row for each part, cause, family and trait. breakdown.py fills in the braces.
-- GPUs are counted in whole units of 1/720720, so that running totals of a job's share of a host stay exact.
with repeats as (
    select
        failure_id, family,
        shared_event_id is null and started_at > min(started_at) filter (shared_event_id is null and {in_period})
            over (partition by cluster, host) as is_repeat
    from failures
),

spans as materialized (
    select
        row_number() over () as span_id, hash(span.cluster, span.host) as host_key, span.cluster, span.host,
        span.started_at, span.ended_at, span.state, span.gpus * 720720 as units,
        case span.state when 'down' then span.cause when 'faulty' then fault.cause end as cause,
        case span.state
            when 'down' then coalesce(repeats.family, outage.family)
            when 'faulty' then fault.family
            when 'draining' then if(drain.is_planned, 'maintenance', drain.family)
        end as family,
        coalesce(span.state = 'down' and repeats.is_repeat, false) as is_repeat,
        case span.state
            when 'down' then plus_seconds(outage.started_at, $long_outage)
            when 'draining' then plus_seconds(drain.requested_at, $long_drain)
        end as late_from
    from {host_time} as span
    left join outages as outage using (outage_id)
    left join (select outage_id, failure_id from failure_outages) using (outage_id)
    left join repeats using (failure_id)
    asof left join (from drains where requested_at is not null) as drain
        on drain.cluster = span.cluster and drain.host = span.host and span.started_at >= drain.requested_at
    asof left join faults as fault
        on fault.cluster = span.cluster and fault.host = span.host and span.started_at >= fault.started_at
),

fleet as (
    select host_key, cluster, host, min(started_at) as opens_at, max(ended_at) as closes_at from spans group by all
),

job_coverage as (from coverage where subject = 'jobs'),

losses as materialized (
    select
        job.attempt_id, job.cause, is_loss_assumed, lost_seconds,
        -- Application Xids are the platform's only where they follow one GPU.
        coalesce(repeats.family, if(incident.family = 'application', 'gpu', incident.family)) as family,
        coalesce(repeats.is_repeat, false) as is_repeat,
        job.rule in ('unrepaired_fault', 'black_hole') as is_unrepaired,
        plus_seconds(job.ended_at, -lost_seconds) as lost_from
    from {jobs} as job
    left join (select attempt_id, min(failure_id) as failure_id from failure_attempts group by all) using (attempt_id)
    left join repeats using (failure_id)
    left join incidents as incident using (incident_id)
    where outcome = 'failed' and lost_seconds > 0 and job.ended_at > {since} and job.started_at < {until}
),

-- Work with no end on record is known to run only as far as the job records go.
stays as materialized (
    select
        host_key, attempt_id, round(gpus * 720720)::bigint as units,
        greatest(started_at, opens_at) as from_at,
        least(coalesce(ended_at, job_ended_at, heard_at, started_at), closes_at) as to_at
    from placements
    join fleet using (cluster, host)
    left join (select cluster, max(ended_at) as heard_at from job_coverage group by all) using (cluster)
    where gpus is distinct from 0 and started_at < {until} and (ended_at is null or ended_at > {since})
        and from_at < to_at
),

lost_stays as materialized (
    select stays.* replace (greatest(from_at, lost_from) as from_at), losses.* exclude (attempt_id)
    from stays join losses using (attempt_id)
    where lost_from < to_at and units is not null
),

layers as (
    select host_key, started_at as from_at, ended_at as to_at, span_id from spans
    union all by name
    select host_key, from_at, to_at, units as held, (units is null)::int as uncounted from stays
    union all by name
    select host_key, from_at, to_at, units as lost from lost_stays
    union all by name
    select host_key, started_at as from_at, ended_at as to_at, 1 as covered
    from fleet join job_coverage using (cluster, host)
    union all by name
    select host_key, started_at as from_at, ended_at as to_at, 1 as covered
    from fleet join (from job_coverage where host is null and ended_at > {since}) using (cluster)
),

-- Running totals give what holds between two moments. A host's spans never overlap, so that of their ids is an id.
pieces as (
    select
        host_key, moment, lead(moment) over in_order as next_at,
        (sum(sum(step * span_id)) over in_order)::bigint as span_id,
        coalesce(sum(sum(step * held)) over in_order, 0)::bigint as held,
        coalesce(sum(sum(step * lost)) over in_order, 0)::bigint as lost,
        coalesce(sum(sum(step * uncounted)) over in_order, 0) > 0 as has_uncounted_job,
        coalesce(sum(sum(step * covered)) over in_order, 0) > 0 and not has_uncounted_job as are_jobs_known
    from (select *, unnest([from_at, to_at]) as moment, unnest([1, -1]) as step from layers)
    group by host_key, moment
    window in_order as (partition by host_key order by moment)
),

-- Where jobs claim more GPUs than the host has, each gets its share of those that there are.
measured as materialized (
    select
        pieces.*, state, cause, family, is_repeat, late_from, units,
        seconds_between(moment, next_at) / 3600 / 720720 as per_unit,
        if(held > units, units / held, 1) as scale
    from pieces join spans using (host_key, span_id)
),

-- What one lost unit on a host has come to by each moment. A stay's loss is the difference between its ends.
clocks as materialized (
    select host_key, next_at, sum(scale * per_unit) over (partition by host_key order by moment) as elapsed
    from measured
    where lost > 0
),

lost_hours as (
    select stay.*, stay.units * (coalesce(closing.elapsed, 0) - coalesce(opening.elapsed, 0)) as hours
    from lost_stays as stay
    asof left join clocks as opening on opening.host_key = stay.host_key and stay.from_at >= opening.next_at
    asof left join clocks as closing on closing.host_key = stay.host_key and stay.to_at >= closing.next_at
)

select
    case
        when state = 'down' then if(cause = 'excluded', 'excluded', 'down')
        when state = 'planned' then 'planned'
        when state = 'unknown' or not are_jobs_known then 'unknown'
        else case state when 'draining' then 'stranded' when 'faulty' then 'faulty' when 'up' then 'idle' end
    end as part,
    cause, family, is_repeat, state,
    sum((units - held) * per_unit) as gpu_hours,
    sum((units - held) * overlap_seconds(moment, next_at, coalesce(late_from, next_at), next_at)) / 3600 / 720720
        as late_gpu_hours
from measured
where units > held
group by 1, 2, 3, 4, 5

union all by name
select 'useful' as part, sum((held - lost) * scale * per_unit) as gpu_hours from measured

union all by name
select
    'lost' as part, cause, family, is_repeat, is_unrepaired, is_loss_assumed,
    sum(hours) as gpu_hours,
    sum(hours * greatest(0, 1 - ($checkpoint_seconds + $restart_seconds) / lost_seconds)) as late_gpu_hours,
    sum(hours * least(1, $restart_seconds / lost_seconds)) as restart_gpu_hours
from lost_hours
group by all

-- The rest are no parts. Capacity is taken from the hosts alone, so it checks the sum of the others.
union all by name
select 'capacity' as part, sum(units * seconds_between(started_at, ended_at)) / 3600 / 720720 as gpu_hours,
    count(distinct host_key) filter (units is null) as hosts
from spans

union all by name
select 'on_uncounted_hosts' as part, sum(held * per_unit) as gpu_hours from measured where units is null

union all by name
select 'overbooked' as part, sum((held - units) * per_unit) as gpu_hours from measured where held > units

union all by name
select
    unnest(['with_jobs_known', 'with_state_known', 'with_both_known']) as part,
    unnest([
        -- Where no job has a GPU count, the gaps between them do not show that no work was done.
        if(bool_or(has_uncounted_job), count(*) filter (held > 0), count(*) filter (are_jobs_known or held > 0)),
        count(*) filter (state != 'unknown' and units > 0),
        count(*) filter (are_jobs_known and state != 'unknown' and units > 0)
    ]) as gpu_hours
from measured
