-- One row per host of each attempt that ran and did not succeed: the only ones that need a cause.
select
    attempt.attempt_id,
    attempt.cluster,
    placement.host,
    attempt.job_id,
    attempt.raw_id,
    attempt."user",
    attempt.state,
    attempt.reported_outcome,
    attempt.cancelled_by,
    attempt.failed_host,
    attempt.gpus,
    list(placement.pod) filter (placement.pod is not null) as pods,
    attempt.started_at,
    attempt.ended_at
from attempts as attempt
join placements as placement using (attempt_id)
where attempt.reported_outcome in ('failed', 'cancelled') and attempt.ended_at is not null
group by all
