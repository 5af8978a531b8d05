-- One row per check result that tells something new, or that stands for its GPU's speed in an hour.
-- Probes pass thousands of times a day on each host, and `events` is derived for all time, so it gets only the news.
-- window: kept_checks
-- time: occurred_at
-- reads all_events: by host; since occurred_at; back 7200
with checks as (
    select
        *,
        details ->> 'check' as check_name,
        checked_gpu(gpu_uuid, pci, message) as gpu,
        if(severity = 'passed', try_cast(details ->> 'value' as double), null) as speed
    from all_events
    where kind = 'check'
),

followed as (
    select
        *,
        if(
            lag(severity) over in_order = 'passed' and seconds_between(lag(occurred_at) over in_order, occurred_at) <= 7200,
            lag(occurred_at) over in_order,
            null
        ) as passed_before_at,
        (lead(severity) over in_order = 'passed' and seconds_between(occurred_at, lead(occurred_at) over in_order) <= 7200)
            is not true as is_last,
        -- It shows that the host was being checked then.
        row_number() over (
            partition by cluster, host, hour_of(occurred_at) order by occurred_at, check_name != 'probe', check_name, gpu, message, pci
        ) = 1 as is_first_on_host,
        if(passed_before_at is null, null, abs(speed / nullif(lag(speed) over in_order, 0) - 1)) as speed_change,
        speed is not null and hour_of(occurred_at) is distinct from max(hour_of(occurred_at)) filter (speed is not null)
            over (in_order rows between unbounded preceding and 1 preceding) as opens_hour
    from checks
    window in_order as (partition by cluster, host, check_name, gpu order by occurred_at, severity desc, message, pci)
)

select
    followed.* exclude (passed_before_at, is_last, is_first_on_host),
    severity != 'passed' or is_last or is_first_on_host
        -- Another tool's pass of the host may prove to cover only some of its GPUs.
        or (gpu is null and (split_part(check_name, '.', 1) in ('probe', 'device_count')) is not true)
        or day_of(passed_before_at) is distinct from day_of(occurred_at)
        -- It lets a host return, also in a list of the past.
        or (check_name in ('probe', 'probe.usable') and hour_of(passed_before_at) != hour_of(occurred_at)) is true
        -- The first pass after any other event may show a repair.
        or coalesce(other.moment >= passed_before_at, false) as is_news
from followed
asof left join (
    select distinct cluster, host, coalesce(occurred_at, seen_at) as moment from all_events
    where kind != 'check' or severity != 'passed'
) as other on other.cluster = followed.cluster and other.host = followed.host and other.moment < followed.occurred_at
where is_news or opens_hour
