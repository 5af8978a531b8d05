-- One row per line of job output that matches a signature, with the attempt that it belongs to.
-- window: job_errors
-- reads all_job_errors: by job_id
-- retained: attempt_id is null or attempt_id in (select attempt_id from jobs)
with ids as (
    select attempt_key(cluster, job_id, submitted_at) as attempt_id, cluster, unnest([job_id, raw_id]) as any_id,
        submitted_at, coalesce(rule.outcome, 'unknown') as reported_outcome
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
)

select
    coalesce(ids.cluster, nullif(errors.cluster, '')) as cluster,
    ids.attempt_id,
    errors.* exclude (error_id, cluster)
from errors
left join ids on ids.any_id = errors.job_id and errors.cluster in ('', ids.cluster)
-- A dated line belongs to the attempt of its time; an undated one to the last that did not succeed.
qualify row_number() over (
    partition by error_id
    order by
        coalesce(ids.submitted_at > errors.occurred_at, ids.reported_outcome not in ('failed', 'cancelled')),
        ids.submitted_at desc,
        ids.cluster
) = 1
