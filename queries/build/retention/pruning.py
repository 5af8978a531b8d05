"""Deletes landed facts. The views, as last derived, say which old ones are still needed."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.text.durations import DAY
from gpuledger.queries.build.retention.horizons import Horizons, store_horizons, stored_horizons

# No rule of derivation looks further back from a story's start than this.
MARGIN_SECONDS = DAY


@dataclass(frozen=True)
class Expiry:
    """When a row of one landed table may go. A row with no moment stays."""

    # The last moment that it speaks of. An open record stays because the views show it as open:
    # by itself, it may be the stale twin of a closed one.
    moment: str
    host: str = "null"
    # The names of the job or pod that it is about.
    names: tuple[str, ...] = ()
    # A row that sets a lasting state stays until a later expired one replaces it. This is what they
    # have in common, and null for other rows.
    state: str = "null"


_SPAN = "coalesce(ended_at, started_at)"
_ATTEMPT = Expiry("coalesce(ended_at, started_at, submitted_at)", names=("job_id", "raw_id"))
_OBSERVED = "greatest(stamped_at, seen_at, created_at)"
_EVENT_STATE = "if(kind in ('boot', 'driver_load', 'gpu_uuid', 'gpu_serial'), concat(kind, pci), null)"
_OF_POD = "(select any_value({}) from landed.k8s_pods as pod where pod.uid = fact.uid)"
_JOB_END = "(select max(until) from retention_job_ends as job where job.name = fact.job_id)"

# In this order: a pod's signs go before the pod.
EXPIRIES = {
    "coverage": Expiry("ended_at", "host"),
    "events": Expiry("greatest(occurred_at, cleared_at)", "host", state=_EVENT_STATE),
    "kernel_lines": Expiry("occurred_at", "host", state=_EVENT_STATE),
    "kernel_edges": Expiry("max(seen_at) over (partition by cluster, log_id, host)", "host"),
    "metric_runs": Expiry("last_at", "host"),
    "gpu_assignments": Expiry(_SPAN, "host"),
    "node_changes": Expiry("occurred_at", "host", state="origin"),
    # An outage list may be all that names a host, and its first record starts its coverage.
    "node_records": Expiry(_SPAN, "host", state="if(ended_at is null, null, origin)"),
    "slurm_node_events": Expiry("coalesce(ended_at, seen_open_at, started_at)", "host"),
    "slurm_node_reports": Expiry("occurred_at", "host"),
    "k8s_nodes": Expiry(_OBSERVED, "host", state="uid"),
    "k8s_events": Expiry("occurred_at", "host", ("pod",)),
    "k8s_ticks": Expiry("stamped_at"),
    "k8s_pod_signs": Expiry(
        _OF_POD.format(f"greatest({_OBSERVED}, listed_at)"),
        names=(_OF_POD.format("job_id"), _OF_POD.format("pod")),
    ),
    "k8s_pods": Expiry(f"greatest({_OBSERVED}, listed_at)", names=("job_id", "pod")),
    "k8s_jobs": Expiry(_OBSERVED, names=("job_id",)),
    "attempts": _ATTEMPT,
    "slurm_provisional_attempts": _ATTEMPT,
    "placements": Expiry(_SPAN, names=("job_id", "pod")),
    "steps": Expiry(_SPAN, names=("job_id",)),
    "job_notices": Expiry("occurred_at", "host", ("job_id",)),
    "job_errors": Expiry(f"coalesce(occurred_at, {_JOB_END})", names=("job_id",)),
}
KEPT_TABLES = (
    # What describes the fleet is small, and true until replaced.
    *("host_facts", "inventory_cells", "slurm_rosters", "slurm_node_sizes", "k8s_pod_listings"),
    # The audit trail.
    *("corrections", "statements", "overrides"),
)


def prune(connection: DuckDBPyConnection, horizons: Horizons) -> int:
    """Returns the number of rows deleted. Derive afterwards."""
    deleted = _prune_telemetry(connection, horizons.telemetry) if horizons.telemetry else 0
    # A longer retention cannot bring back what a shorter one deleted.
    history = max(filter(None, (horizons.history, stored_horizons(connection).history)), default=None)
    if horizons.history and history:
        deleted += _prune_history(connection, history)
    _prune_copies(connection)
    store_horizons(connection, Horizons(history, horizons.telemetry))
    return deleted


def _prune_copies(connection: DuckDBPyConnection) -> None:
    """A copy goes with the row that it would stand in for."""
    for table in landed_tables():
        same = " and ".join(
            f'own."{name}" is not distinct from kept."{name}"' for name in ("cluster", *table.key)
        )
        connection.execute(
            f"""
            delete from copies.{table.name} as own
            where not exists (from landed.{table.name} as kept where {same})"""
        )


def _prune_telemetry(connection: DuckDBPyConnection, horizon: datetime) -> int:
    """A host's last bucket stays, as the sign that its exporter gave gauges."""
    return _delete(
        connection,
        """
        delete from landed.metric_rollups as fact
        using (select cluster, host, max(bucket_at) as newest from landed.metric_rollups group by all) as each
        where each.cluster = fact.cluster and each.host is not distinct from fact.host
            and fact.bucket_at < least($horizon, each.newest)""",
        horizon=horizon,
    )


def _prune_history(connection: DuckDBPyConnection, horizon: datetime) -> int:
    for name in ("host_cuts", "job_cuts"):
        _create(connection, name, {"horizon": horizon, "margin": MARGIN_SECONDS})
    connection.execute(
        """
        create or replace temp table retention_job_ends as
        select distinct unnest([job_id, raw_id]) as name, coalesce(job_ended_at, distant_future()) as until
        from jobs
        where job_id in (select job_id from landed.job_errors)
            or raw_id in (select job_id from landed.job_errors)"""
    )
    cut = horizon - timedelta(seconds=MARGIN_SECONDS)
    deleted = sum(
        _delete(connection, _deletion(table, expiry), cut=cut) for table, expiry in EXPIRIES.items()
    )
    deleted += _delete(connection, "delete from landed.readings where read_at < $cut", cut=cut)
    _prune_loads(connection, cut)
    return deleted + _delete(
        connection,
        """
        delete from landed.rejects as reject
        where not exists (from landed.readings where readings.source = reject.source)""",
    )


def _prune_loads(connection: DuckDBPyConnection, cut: datetime) -> None:
    """Those with no row left, unless they say where to go on or what not to read."""
    used = " union ".join(
        f"select distinct load_id from {place}.{table.name}"
        for table in landed_tables()
        for place in ("landed", "copies")
    )
    connection.execute(
        f"""
        delete from landed.loads as old
        where loaded_at < ? and position is null and cursors = [] and forgotten_at is null
            and not exists (from ({used}) as used where used.load_id = old.load_id)""",
        [cut],
    )


def _deletion(table: str, expiry: Expiry) -> str:
    names = "".join(f", {name} as name_{place}" for place, name in enumerate(expiry.names))
    job_cuts = "".join(
        f", (select needed_from from retention_job_cuts where name = name_{place})"
        for place in range(len(expiry.names))
    )
    # What is about neither a host nor a job may matter to any story.
    shared_cut = "null" if expiry.names else "(select min(needed_from) from retention_host_cuts)"
    return f"""
        delete from landed.{table} where rowid in (
            with described as (
                select rowid as id, cluster as raw_cluster, ({expiry.host})::varchar as raw_host,
                    {expiry.moment} as moment, {expiry.state} as state{names}
                from landed.{table} as fact
            )
            select id
            from described
            left join host_names using (raw_cluster, raw_host)
            left join retention_host_cuts as own using (cluster, host)
            where moment < least($cut, if(raw_host is null, {shared_cut}, own.needed_from){job_cuts})
            qualify state is null or moment < max(moment) over (partition by raw_cluster, raw_host, state)
        )"""


def _create(connection: DuckDBPyConnection, name: str, parameters: dict[str, object]) -> None:
    sql = (Path(__file__).parent / f"{name}.sql").read_text(encoding="utf-8")
    connection.execute(f"create or replace temp table retention_{name} as {sql}", parameters)


def _delete(connection: DuckDBPyConnection, statement: str, **parameters: datetime) -> int:
    return int(connection.execute(statement, parameters).fetchall()[0][0])
