"""SQL for the state of the fleet at `$until`."""

from gpuledger.queries.scope import IN_FLEET

# Collectors finish one after another, so a source may end a little before the newest data.
LAG_SECONDS = 3600


def is_ongoing(start: str, end: str) -> str:
    # Spelt so, the test lets DuckDB skip blocks of the past.
    return f"{start} <= $until and ({end} is null or {end} > $until)"


HOSTS = f"""(
    select
        hosts.*,
        exists (from outages as outage where (outage.cluster, outage.host) = (hosts.cluster, hosts.host)
            and {is_ongoing("started_at", "ended_at")}) as is_out,
        exists (from drains as drain where (drain.cluster, drain.host) = (hosts.cluster, hosts.host)
            and {is_ongoing("requested_at", "returned_at")}) as is_draining,
        -- By someone other than us.
        exists (from outage_records as own where (own.cluster, own.host) = (hosts.cluster, hosts.host)
            and family != 'excluded' and {is_ongoing("started_at", "ended_at")}) as is_taken_out,
        exists (from coverage where coverage.cluster = hosts.cluster and subject = 'jobs'
            and started_at <= $until and plus_seconds(ended_at, {LAG_SECONDS}) >= $until) as are_jobs_known
    from hosts
    where {IN_FLEET} and is_in_fleet and coalesce(in_service_from <= $until, true)
        and coalesce(in_service_to >= $until, true)
)"""
RUNNING = f"(from placements where {is_ongoing('started_at', 'ended_at')})"
