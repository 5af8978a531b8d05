"""Takes the time before the horizon out of freshly derived views."""

from duckdb import DuckDBPyConnection

from gpuledger.queries.build.retention.horizons import stored_horizons
from gpuledger.queries.build.retention.pruning import describe_attempts


def _not_in(column: str, *tables: str) -> str:
    return " and ".join(
        f"not exists (from {table} as kept where kept.{column} = old.{column})" for table in tables
    )


_OF_HIDDEN_ATTEMPT = f"attempt_id is not null and {_not_in('attempt_id', 'jobs')}"
# The rows to take out, in order: what a remaining row points to remains.
_HIDDEN = (
    ("jobs", "attempt_id in (select attempt_id from retention_attempts where job_ended_at < $horizon)"),
    ("verdicts", _OF_HIDDEN_ATTEMPT),
    ("job_errors", _OF_HIDDEN_ATTEMPT),
    ("failure_attempts", _OF_HIDDEN_ATTEMPT),
    ("steps", _OF_HIDDEN_ATTEMPT),
    ("outages", "ended_at < $horizon"),
    (
        "outage_records",
        """ended_at < $horizon and not exists (
            from outages as kept
            where kept.cluster = old.cluster and kept.host = old.host and kept.started_at <= old.started_at
        )""",
    ),
    ("failure_outages", _not_in("outage_id", "outages")),
    ("drains", "returned_at < $horizon"),
    ("drain_phases", "returned_at < $horizon"),
    ("faults", "known_ended_at < $horizon"),
    (
        "failures",
        f"""started_at < $horizon and {_not_in("incident_id", "faults")}
            and {_not_in("failure_id", "failure_outages", "failure_attempts")}""",
    ),
    ("risk_signs", "occurred_at < $horizon"),
    ("warnings", "occurred_at < $horizon"),
    ("incidents", f"last_event_at < $horizon and {_not_in('incident_id', 'faults', 'failures', 'jobs')}"),
    ("events", f"occurred_at < $horizon and {_not_in('incident_id', 'incidents')}"),
    ("reboots", "booted_at < $horizon"),
    ("reboot_loops", "ended_at < $horizon"),
    ("coverage", "ended_at < $horizon"),
)

_MADE_UNKNOWN = (
    "update coverage set started_at = $horizon where started_at < $horizon",
    "update watched_hosts set watched_from = $horizon where watched_from < $horizon",
    "update failures set is_covered = false where started_at < $horizon",
    """
    update clusters set
        first_at = if(last_at >= $horizon, greatest(first_at, $horizon), null),
        last_at = if(last_at >= $horizon, last_at, null),
        covered_from = if(covered_to >= $horizon, greatest(covered_from, $horizon), null),
        covered_to = if(covered_to >= $horizon, covered_to, null)""",
    """
    create or replace table host_time as
    select cluster, host, min(started_at) as started_at, least(max(ended_at), $horizon) as ended_at,
        'unknown' as state, null::bigint as outage_id, null::varchar as cause, null::varchar as driver_version
    from host_time
    where started_at < $horizon
    group by cluster, host
    union all by name
    select * replace (greatest(started_at, $horizon) as started_at) from host_time where ended_at > $horizon
    order by cluster, host, started_at""",
)


def hide_pruned(connection: DuckDBPyConnection) -> None:
    horizon = stored_horizons(connection).history
    if horizon is None:
        return
    describe_attempts(connection)
    deletions = [f"delete from {table} as old where {condition}" for table, condition in _HIDDEN]
    for statement in (*deletions, *_MADE_UNKNOWN):
        connection.execute(statement, {"horizon": horizon} if "$horizon" in statement else None)
