-- One row per attempt that failed or was cancelled: the only ones that need a cause.
select attempt.* replace (coalesce(known.host, failed_host) as failed_host)
from attempts as attempt
left join host_names as known on known.raw_cluster = attempt.cluster and known.raw_host = attempt.failed_host
where reported_outcome in ('failed', 'cancelled')
