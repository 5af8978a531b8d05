-- One row per attempt, with its verdict.
-- window: verdicts
-- time: submitted_at
-- reads verdicts: by job_id; since submitted_at
-- reads steps: by job_id; since started_at; back 86400
-- retained: (job_ended_at < horizon()) is not true
with host_lists_described as (
    select
        hosts_key,
        list_sort(list(host_lists.host)) as resolved_hosts,
        max(valid_from) as valid_from,
        common_value(pool) as pool, common_value(model) as model, common_value(rack) as rack
    from host_lists
    left join (from host_spans where valid_to = distant_future()) as described
        on described.cluster = host_cluster and described.host = host_lists.host
    group by hosts_key
),

-- The attempts that began before one of their hosts last changed.
described_then as (
    select attempt_id, common_value(span.pool) as pool, common_value(span.model) as model, common_value(span.rack) as rack
    from (select attempt_id, cluster, hosts_key, coalesce(started_at, submitted_at) as began_at from attempts)
    join (select hosts_key, valid_from as changed_at from host_lists_described where valid_from > distant_past())
        using (hosts_key)
    join host_lists using (hosts_key)
    join host_spans as span using (cluster, host)
    where began_at < changed_at and began_at >= span.valid_from and began_at < span.valid_to
    group by attempt_id
),

drivers as (
    select attempt_id, if(min(driver_version) = max(driver_version), min(driver_version), 'mixed')
        as driver_version
    from attempts as attempt
    join host_lists using (hosts_key)
    join driver_spans as driver using (cluster, host)
    where attempt.started_at >= driver.started_at and attempt.started_at < driver.ended_at
    group by attempt_id
),

with_failed_steps as (
    select distinct attempt_id
    from steps
    where state in ('FAILED', 'OUT_OF_MEMORY', 'NODE_FAIL') or (exit_signal > 0 and step_id != 'extern')
)

select
    attempt.cluster,
    attempt.job_id,
    attempt.attempt,
    attempt.name,
    attempt.state,
    if(verdict.cause is not null, 'failed', attempt.reported_outcome) as outcome,
    attempt.gpus,
    attempt.submitted_at,
    attempt.started_at,
    attempt.ended_at,
    coalesce(verdict.cause, if(outcome = 'failed', 'unknown', null)) as cause,
    verdict.culprit_host,
    coalesce(verdict.rule, if(outcome = 'failed', 'no_evidence', null)) as rule,
    coalesce(verdict.confidence, if(outcome = 'failed', 'low', null)) as confidence,
    verdict.summary,
    verdict.incident_id,
    attempt."user",
    attempt.account,
    attempt."partition",
    if(earlier.attempt_id is null, described.pool, earlier.pool) as pool,
    if(earlier.attempt_id is null, described.model, earlier.model) as model,
    if(earlier.attempt_id is null, described.rack, earlier.rack) as rack,
    drivers.driver_version,
    described.resolved_hosts as hosts,
    attempt.exit_code,
    attempt.exit_signal,
    attempt.cancelled_by,
    attempt.reason,
    attempt.comment,
    attempt.time_limit_seconds,
    attempt.is_unlimited,
    attempt.gpus * seconds_between(attempt.started_at, attempt.ended_at) / 3600 as gpu_hours,
    saves.saved_at,
    -- It failed before its own code could run.
    outcome = 'failed' and (
        attempt.started_at is null
        or attempt.state in ('BOOT_FAIL', 'START_FAILED', 'BAD_IMAGE')
        or coalesce(verdict.rule in ('prolog_failure', 'launch_failure'), false)
    ) as is_start_failure,
    -- The script exited 0 although a step did not. A rerun inherits its predecessor's derived exit code.
    outcome = 'completed' and (
        with_failed_steps.attempt_id is not null
            or (attempt.attempt = 1 and coalesce(attempt.derived_exit, '0:0') != '0:0')
    ) as has_failed_step,
    watched.attempt_id is not null as is_watched,
    attempt.attempt_id,
    attempt.job_submitted_at,
    attempt.job_ended_at,
    attempt.raw_id,
    attempt.scheduler,
    attempt.source,
    attempt.line
from attempts as attempt
left join verdicts as verdict using (attempt_id)
left join watched_attempts as watched using (attempt_id)
left join described_then as earlier using (attempt_id)
left join (select attempt_id, occurred_at as saved_at from job_errors where kind = 'checkpoint_saved') as saves
    using (attempt_id)
left join drivers using (attempt_id)
left join with_failed_steps using (attempt_id)
left join host_lists_described as described using (hosts_key)
