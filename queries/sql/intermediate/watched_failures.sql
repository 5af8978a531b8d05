-- One row per failure before which a warning would have been seen.
-- window: watched_failures
-- time: started_at
-- reads failure_starts: by host; since started_at
select cluster, host, started_at, failure_id
from failure_starts as failure
semi join coverage
    on coverage.cluster = failure.cluster
    and coverage.host = failure.host
    and coverage.subject in ('kernel', 'metrics')
    and coverage.started_at < failure.started_at
    and coverage.ended_at >= plus_seconds(failure.started_at, -3600)
