-- One row per kernel record, however many files and envelopes hold it. Lines that repeat within one
-- log are real repeats; a second log with the same lines adds none.
with hostless as (
    select * from kernel_lines where host is null and moment_s > 0
),

-- A line with no host is the same record as one host's line with its text and its uptime or second.
adopted as (
    select line_id, min(host) as host
    from (
        select hostless.line_id, known.host
        from hostless join kernel_lines as known using (cluster, message_id, uptime_s)
        where known.host is not null and uptime_s > 0
        union
        select hostless.line_id, known.host
        from hostless
        join (
            select distinct cluster, host, message_id, whole_second(occurred_at) as second_at
            from kernel_lines where host is not null
        ) as known
            on known.cluster = hostless.cluster and known.message_id = hostless.message_id
            and known.second_at = whole_second(hostless.occurred_at)
    )
    group by line_id
    having count(*) = 1
),

keyed as (
    select line_id, log_id, section, occurred_at, uptime_s, clock_rank, repeats, moment_s,
        hash(cluster, coalesce(lines.host, adopted.host), message_id) as text_id,
        -- A time worked out from --boot-time says no more than the uptime does.
        hash(text_id, if(clock_rank = 8, null, occurred_at), unread_time, uptime_s, clock_rank, repeats,
            if(uptime_s = 0, occurred_at, null)) as stamp_id,
        lines.host is null as is_hostless
    from kernel_lines as lines
    left join adopted using (line_id)
),

counted as (
    select *, row_number() over (partition by stamp_id, log_id, section order by line_id) as ordinal
    from keyed
),

distinct_stamps as materialized (
    select * from counted
    qualify row_number() over (partition by stamp_id, ordinal order by is_hostless, occurred_at, line_id) = 1
),

dated as (
    select * from distinct_stamps where occurred_at is not null and repeats is null
),

-- Each record, offered to the worse-dated envelopes that hold the same text.
better as materialized (
    select dated.text_id, worse.clock_rank, dated.moment_s, dated.uptime_s
    from dated
    join (select distinct text_id, clock_rank from dated) as worse
        on worse.text_id = dated.text_id and worse.clock_rank > dated.clock_rank
),

rivals as (
    -- dmesg's dates drift, and dmesg -H has only minutes.
    select *, if(clock_rank >= 4, 60, 1.999) as slack_s, greatest(uptime_s, 10) as boot_s
    from dated semi join better using (text_id, clock_rank)
),

copies as (
    select rivals.line_id
    from rivals
    asof join better
        on better.text_id = rivals.text_id and better.clock_rank = rivals.clock_rank
        and better.moment_s <= rivals.moment_s + rivals.slack_s
    where better.moment_s >= rivals.moment_s - rivals.slack_s
        and (better.uptime_s is null or rivals.uptime_s is null)
    union all
    -- The same uptime in another boot is at least that much later.
    select rivals.line_id
    from rivals
    asof join better
        on better.text_id = rivals.text_id and better.clock_rank = rivals.clock_rank
        and better.uptime_s = rivals.uptime_s and better.moment_s <= rivals.moment_s + rivals.boot_s
    where better.moment_s >= rivals.moment_s - rivals.boot_s
    union all
    select line_id
    from distinct_stamps
    semi join (select text_id, uptime_s from keyed where occurred_at is not null) using (text_id, uptime_s)
    where occurred_at is null
    union all
    -- A bug report's dmesg repeats its journal, with no uptime to match by.
    select line_id
    from distinct_stamps
    semi join (select text_id, log_id from keyed where occurred_at is not null and section > 0) using (text_id, log_id)
    where occurred_at is null
    union all
    -- "Repeated N times", where another log has the repeats one by one.
    select wrapper.line_id
    from (select * from distinct_stamps where repeats is not null and occurred_at is not null) as wrapper
    asof join (
        select text_id, moment_s, count(*) over (partition by text_id, log_id, section) as lines
        from keyed
        where text_id in (select text_id from keyed where repeats is not null)
        qualify count(repeats) over (partition by text_id, log_id, section) = 0
    ) as spelt_out on spelt_out.text_id = wrapper.text_id and spelt_out.moment_s <= wrapper.moment_s + 1
    where spelt_out.moment_s >= wrapper.moment_s - 1 and spelt_out.lines > wrapper.repeats
)

select lines.* replace (coalesce(lines.host, adopted.host) as host)
from kernel_lines as lines
left join adopted using (line_id)
semi join distinct_stamps using (line_id)
anti join copies using (line_id)
