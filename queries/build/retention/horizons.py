"""Where the past ends."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.settings.retention import Retention

# Keys of `meta`.
PRUNED_BEFORE = "pruned_before"
TELEMETRY_PRUNED_BEFORE = "telemetry_pruned_before"

# The latest record that is a day older than the newest, so that no single one can have given both.
_CONFIRMED_AT = """
    with records (moment) as not materialized (
        select unnest([first_at, last_at]) from derived.attempt_days where side = 'end'
        union all select occurred_at from events
        union all select started_at from outage_records
        union all select requested_at from drains
        union all select bucket_at from landed.metric_rollups
    )
    select max(moment) from records
    where moment < (select plus_seconds(max(moment), -86400) from records where moment <= now())"""


@dataclass(frozen=True)
class Horizons:
    """None keeps everything."""

    history: datetime | None
    telemetry: datetime | None


def stored_horizons(connection: DuckDBPyConnection) -> Horizons:
    texts = (schema.read_meta(connection, name) for name in (PRUNED_BEFORE, TELEMETRY_PRUNED_BEFORE))
    return Horizons(*(datetime.fromisoformat(text) if text else None for text in texts))


def store_horizons(connection: DuckDBPyConnection, horizons: Horizons) -> None:
    for name, moment in ((PRUNED_BEFORE, horizons.history), (TELEMETRY_PRUNED_BEFORE, horizons.telemetry)):
        if moment:
            schema.write_meta(connection, name, moment.isoformat())


def due_horizons(connection: DuckDBPyConnection, retention: Retention) -> Horizons:
    """Midnights, so that they move once a day. One that would cut off nothing is None.

    Counting back from the newest data keeps an outage of the collectors from emptying the ledger.
    """
    [(oldest, newest, oldest_bucket)] = connection.sql(
        f"""
        select oldest, if(is_stray(seconds_between(confirmed_at, newest)), confirmed_at, newest),
            (select min(bucket_at) from landed.metric_rollups)
        from (select min(first_at) as oldest, max(last_at) as newest from clusters),
            ({_CONFIRMED_AT}) as _ (confirmed_at)"""
    ).fetchall()

    def horizon(period: timedelta | None, first: datetime | None) -> datetime | None:
        if period is None or first is None:
            return None
        now = datetime.now(UTC)
        moment = min(now, newest or now).astimezone(UTC) - period
        midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight if midnight >= first else None

    periods = [period for period in (retention.history, retention.telemetry) if period]
    return Horizons(horizon(retention.history, oldest), horizon(min(periods, default=None), oldest_bucket))


def have_moved(connection: DuckDBPyConnection, retention: Retention) -> bool:
    """Whether pruning now would reach further than it last did."""
    due, stored = due_horizons(connection, retention), stored_horizons(connection)
    pairs = ((due.history, stored.history), (due.telemetry, stored.telemetry))
    return any(new is not None and (old is None or new > old) for new, old in pairs)
