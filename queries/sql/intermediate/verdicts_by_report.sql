-- Candidate verdicts from the scheduler's state and the job's own output. See verdicts.sql for the priorities.
with unsuccessful as (
    select *, coalesce(failed_host, only_host.host) as sole_suspect
    from unsuccessful_attempts
    left join (select * from host_lists where host_count = 1) as only_host using (hosts_key)
),

by_state as (
    select
        attempt_id,
        case when rule.cause = 'user' then 60 when state in ('PREEMPTED', 'EVICTED') then 40 else 58 end
            as priority,
        rule.cause,
        rule.rule,
        if(state = 'NODE_FAIL', 'low', 'high') as confidence,
        if(state in ('NODE_FAIL', 'BOOT_FAIL', 'START_FAILED'), sole_suspect, null) as culprit_host,
        rule.meaning as summary
    from unsuccessful
    join state_rules as rule using (state)
    where rule.cause is not null
),

by_administrator as (
    select attempt_id, 58, 'scheduler', 'admin_cancel', 'medium', null,
        'Someone other than its owner cancelled it'
    from unsuccessful
    where state = 'CANCELLED' and cancelled_by = 'admin' and started_at is not null
),

by_exit as (
    select
        attempt_id, 90, 'user', 'exit_code', if(watched.attempt_id is null, 'low', 'medium'), null,
        case
            when exit_signal > 0 then 'It died of signal ' || exit_signal
            when exit_code > 0 then 'It exited with code ' || exit_code
            else 'It failed'
        end || if(watched.attempt_id is null, '; not all of its hosts had logs or metrics',
            ', with no new fault on its hosts')
    from unsuccessful
    left join watched_attempts as watched using (attempt_id)
    where state = 'FAILED'
),

-- Slurm records a preemption that requeues as REQUEUED in some versions.
by_preemption_notice as (
    select attempt_id, 40, 'scheduler', 'preempted', 'high', null,
        'The scheduler gave its place to another job'
    from (select *, unnest([job_id, raw_id]) as any_id from unsuccessful
        where state in ('REQUEUED', 'CANCELLED')) as attempt
    semi join all_job_notices as notice
        on notice.cluster = attempt.cluster
        and notice.job_id = attempt.any_id
        and notice.kind = 'preempted'
        and notice.occurred_at between attempt.started_at and plus_seconds(attempt.ended_at, 60)
),

reported as (
    select verdict.*, 0 as tiebreak, ended_at as evidence_at,
        concat_ws(': ', state, nullif(reason, 'None')) as evidence, source, line
    from (
        select * from by_state
        union all select * from by_administrator
        union all select * from by_exit
        union all select * from by_preemption_notice
    ) as verdict
    join unsuccessful using (attempt_id)
),

deciding_lines as (
    select *
    from job_errors
    where cause != 'none' and attempt_id is not null
    qualify row_number() over (partition by attempt_id order by rank, occurred_at, source, line) = 1
)

select * from reported

union all by name

select
    attempt_id,
    case when is_platform(error.cause) then 50 when error.cause = 'user' then 65 else 85 end as priority,
    0 as tiebreak,
    if(error.cause = 'ambiguous', 'unknown', error.cause) as cause,
    if(error.cause = 'ambiguous', 'ambiguous_output', 'job_output') as rule,
    if(error.cause = 'ambiguous', 'low', 'medium') as confidence,
    if(error.cause in ('hardware', 'driver'), sole_suspect, null) as culprit_host,
    'Its output shows ' || replace(error.kind, '_', ' ') as summary,
    error.occurred_at as evidence_at,
    error.message as evidence,
    error.source,
    error.line
from deciding_lines as error
join unsuccessful using (attempt_id)
where reported_outcome = 'failed'
