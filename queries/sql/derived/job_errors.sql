-- One row per line of job output that matches a signature, with the attempt that it belongs to,
-- and one for each attempt's last checkpoint.
-- window: job_errors
-- reads all_job_errors: by job_id
-- retained: attempt_id is null or attempt_id in (select attempt_id from jobs)
with ids as (
    select attempt_key(cluster, job_id, submitted_at) as attempt_id, cluster, unnest([job_id, raw_id]) as any_id,
        submitted_at, coalesce(rule.outcome, 'unknown') as reported_outcome, scheduler, state, reason, exit_code,
        started_at, ended_at, [lower(split_part(host, '.', 1)) for host in hosts] as short_hosts
    from all_attempts
    left join state_rules as rule using (state)
    where exists (from all_job_errors)
        and (job_id in (select job_id from all_job_errors) or raw_id in (select job_id from all_job_errors))
),

errors as materialized (
    -- Without a line that another copy of the output has whole.
    select row_number() over () as error_id, *
    from all_job_errors as cut
    anti join all_job_errors as whole
        on whole.cluster = cut.cluster and whole.job_id = cut.job_id and whole.line = cut.line
            and whole.message != cut.message and starts_with(whole.message, cut.message)
    where cut.kind != 'checkpoint_saved'
),

pairs as materialized (
    select
        errors.*, ids, ids.submitted_at,
        ids.submitted_at < max(ids.submitted_at) over (partition by error_id, ids.cluster) as is_followed
    from errors
    left join ids on ids.any_id = errors.job_id and errors.cluster in ('', ids.cluster)
),

-- A requeued job may append to its log. A line that is an earlier attempt's takes those above it along.
earlier_lines as (
    select job_id, source, ids.attempt_id as attempt_id, max(line) as last_line
    from (
        select *, list_contains(ids.short_hosts, lower(split_part(coalesce(suspect, host), '.', 1))) is true as is_named
        from pairs
        where ids.scheduler = 'slurm' and (is_named or (
            is_followed and contains(details, '"before_resuming"') and ids.state in ('REQUEUED', 'NODE_FAIL', 'PREEMPTED')
        ))
        qualify row_number() over (partition by error_id order by is_named desc, submitted_at desc, ids.cluster) = 1
    )
    where is_followed
    group by all
),

placed as materialized (
    select pairs.*, ids.attempt_id as attempt_id
    from pairs
    left join earlier_lines as earlier
        on earlier.attempt_id = ids.attempt_id and earlier.job_id = pairs.job_id and earlier.source = pairs.source
            and line <= last_line
    -- Failing that, a dated line belongs to the attempt of its time; an undated one to the last that did not succeed.
    qualify row_number() over (
        partition by error_id
        order by
            coalesce(submitted_at > occurred_at, false),
            last_line nulls last,
            occurred_at is null and ids.reported_outcome not in ('failed', 'cancelled'),
            submitted_at desc,
            ids.cluster
    ) = 1
),

-- What each file of an attempt shows. See ingest/sources/job_logs/other_files.py.
signs as (
    select distinct * from (
        select attempt_id, job_id, source, kind as sign from placed where cause != 'none'
        union all
        select attempt_id, job_id, source, unnest(details ->> '$.shows[*]') from placed
    )
    anti join (
        select attempt_id, source, 'work_at_the_end' as sign
        from placed
        where (epoch(ids.ended_at) - (details ->> 'from_second')::int) % 3600 > (details ->> 'for_seconds')::double
    ) using (attempt_id, source, sign)
),

changed as (
    select error_id, details -> 'beside' as new
    from placed
    semi join signs
        on signs.attempt_id = placed.attempt_id and signs.job_id = placed.job_id and signs.source != placed.source
            and list_contains(details ->> '$.beside.signs[*]', sign)
    -- With these codes a shell says that its last command could not be run.
    where not (rank = 58 and cause = 'user' and coalesce(ids.exit_code in (126, 127), false))
    union all
    select error_id, '{"cause": "none", "rank": 90, "details": {"set_aside": "survived"}}'
    from placed
    where contains(details, '"while_waiting"') and (
        ids.state not in ('PENDING', 'BAD_IMAGE', 'START_FAILED')
        or regexp_matches(ids.reason, '^(StartError|ContainerCannotRun)')
    )
),

-- Every way to read the time of a save, or of the start or the end of its log. See ingest/sources/job_logs/checkpoints.py.
save_times as materialized (
    select
        save, ids, clock, side,
        try_cast(replace(reading, 'YYYY', year::varchar) as timestamptz) as read_at,
        min(ids.started_at) over in_job as job_started_at,
        max(coalesce(ids.ended_at, distant_future())) over in_job as job_ended_at
    from (from all_job_errors where kind = 'checkpoint_saved') as save
    join ids on ids.any_id = save.job_id and save.cluster in ('', ids.cluster),
        unnest(['times', 'log_began', 'log_ended']) as sides (side),
        unnest(coalesce(
            (save.details -> side)::varchar[][],
            -- Spark derives from rows that were already dated.
            [[if(side = 'times', save.occurred_at::varchar, null)]]
        )) with ordinality as clocks (readings, clock),
        unnest(readings) as texts (reading),
        unnest(list_distinct([
            year(plus_seconds(ids.started_at, -86400)), year(plus_seconds(coalesce(ids.ended_at, ids.started_at), 86400))
        ])) as years (year)
    window in_job as (partition by ids.cluster, save.job_id)
),

-- A log that begins hours before its job, or goes on hours after it, was written in another zone.
-- Of the zones that fit, one in which it begins as an attempt does comes first.
sound_clocks as (
    select ids.cluster as cluster, save.job_id as job_id, save.source as source, clock
    from save_times
    group by ids.cluster, save.job_id, save.source, clock
    having bool_or(
        if(side = 'log_began', seconds_between(read_at, job_started_at), seconds_between(job_ended_at, read_at))
            between 300 and 54000
    ) is not true
    qualify row_number() over (
        partition by ids.cluster, save.job_id, save.source
        order by bool_or(side = 'log_began' and seconds_between(ids.started_at, read_at) between -300 and 900) is not true, clock
    ) = 1
),

last_saves as (
    select ids.cluster as cluster, ids.attempt_id as attempt_id, least(read_at, ids.ended_at) as saved_at, save
    from save_times
    semi join sound_clocks as sound
        on sound.cluster = ids.cluster and sound.job_id = save.job_id and sound.source = save.source
            and sound.clock = save_times.clock
    -- A job may save as it is stopped. A save that was still being written needs five more minutes.
    where side = 'times' and read_at >= ids.started_at and (
        seconds_between(read_at, ids.ended_at) < if((save.details ->> 'is_done') = 'false', 300, -60)
    ) is not true
    qualify row_number() over (partition by ids.attempt_id order by read_at desc, save.source, save.line desc) = 1
)

select
    coalesce(ids.cluster, nullif(placed.cluster, '')) as cluster,
    attempt_id,
    placed.* exclude (error_id, cluster, attempt_id, ids, submitted_at, is_followed) replace (
        coalesce(new ->> 'kind', kind) as kind,
        coalesce(new ->> 'cause', cause) as cause,
        coalesce((new ->> 'rank')::int, rank) as rank,
        coalesce(new ->> 'meaning', meaning) as meaning,
        if(new is null, suspect, new ->> 'suspect') as suspect,
        nullif(json_merge_patch(
            coalesce(details, '{}'), if(new is null, '{}', json_object('set_aside', new -> '$.details.set_aside')),
            '{"shows": null, "beside": null}'
        )::varchar, '{}') as details
    )
from placed
left join changed using (error_id)
where kind != 'progress' or meaning is not null
union all by name
select
    cluster, attempt_id, saved_at as occurred_at, save.job_id as job_id, save.kind as kind, save.cause as cause,
    save.rank as rank, save.message as message, save.source as source, save.line as line
from last_saves
