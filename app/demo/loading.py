"""Reads a simulated cluster's files into a ledger, through the parsers that read a real one's."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from duckdb import DuckDBPyConnection

from gpuledger.app.demo.scenario import CLUSTER, Scenario
from gpuledger.app.demo.simulation import MANIFEST, simulate
from gpuledger.app.pipeline.update import Notify, land_files, updating
from gpuledger.ingest.batch import Batch
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.ledger.tables.bookkeeping import TABLES as BOOKKEEPING
from gpuledger.models.ledger.tables.common import OVERRIDES
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import derive

FOLDER_NAME = "simulated"
_ELSEWHERE = "Give the demo a folder of its own: gpuledger --ledger demo-ledger demo"


def load(folder: Path, ledger: Path, settings: Settings) -> list[Landing]:
    """Read what `simulate` wrote. It replaces simulated data in the ledger, and refuses real data."""
    with updating(ledger, settings, derive_with=derive) as batch:
        _forget_simulation(batch.connection, ledger)
        _land(batch, folder, lambda _: None)
    return batch.landings


def replace_with_simulation(
    scenario: Scenario, ledger: Path, settings: Settings, notify: Notify, progress: Callable[[str], None]
) -> list[Landing]:
    """Swap the ledger's simulated data for the new.

    One transaction under the writer's lock, so an open app sees the old fleet and then the new.
    """
    folder = ledger / FOLDER_NAME
    with updating(ledger, settings, notify, derive_with=derive) as batch:
        _forget_simulation(batch.connection, ledger)
        progress(f"Simulating {scenario.hosts:,} hosts for {scenario.days:,} days")
        with TemporaryDirectory(dir=ledger, prefix=".simulating-") as scratch:
            simulate(scenario, Path(scratch))
            _move_files(Path(scratch), folder)
        _land(batch, folder, progress)
        progress("Deriving")
    return batch.landings


def _land(batch: Batch, folder: Path, progress: Callable[[str], None]) -> None:
    span = json.loads((folder / MANIFEST).read_bytes())["span"]
    since, until = (datetime.fromtimestamp(seconds, UTC) for seconds in span)
    # A simulation may end in the future, and its files are then loaded as if at its end.
    now = max(until, datetime.now(UTC))
    options = ReadOptions(CLUSTER, "UTC", since=since, until=until, now=now, progress=progress)
    for name, kind in _simulated_files(folder).items():
        if kind:
            land_files(batch, kind, [str(folder / name)], options)
    schema.write_meta(batch.connection, "simulated_clusters", CLUSTER)
    sources = [landing.source for landing in batch.landings]
    schema.write_meta(batch.connection, "simulated_sources", json.dumps(sources))


def _forget_simulation(connection: DuckDBPyConnection, ledger: Path) -> None:
    """Delete the simulated rows.

    A row is simulated if it came from a simulated file: a real log can be loaded into any cluster.
    """
    sources = json.loads(schema.read_meta(connection, "simulated_sources") or "[]")
    for table in landed_tables():
        # A verdict on a simulated job goes with the job.
        exempt = f"and cluster <> '{CLUSTER}'" if table == OVERRIDES and sources else ""
        real = connection.sql(
            f"select source from landed.{table.name} "
            f"where not list_contains(?::varchar[], source) {exempt} limit 1",
            params=[sources],
        ).fetchall()
        if real and table not in BOOKKEEPING:
            raise Refusal(f"The ledger in {ledger} holds real data, from {real[0][0]}. {_ELSEWHERE}")
        connection.execute(f"delete from landed.{table.name}; delete from copies.{table.name}")
    connection.execute("delete from landed.loads")
    connection.execute("delete from landed.meta where name like 'cursor/%' or name like '%pruned_before'")


def _simulated_files(folder: Path) -> dict[str, str | None]:
    try:
        kinds: dict[str, str | None] = json.loads((folder / MANIFEST).read_bytes())["simulated_files"]
        return {name: kind for name, kind in kinds.items() if Path(name).name == name}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _move_files(new: Path, folder: Path) -> None:
    """Put the new simulation's files in place.

    Only files that an earlier simulation listed as its own are removed or overwritten.
    """
    ours = set(_simulated_files(folder))
    names = [MANIFEST, *_simulated_files(new)]
    for name in names:
        if (folder / name).exists() and name not in ours and not (name == MANIFEST and ours):
            raise Refusal(f"{folder / name} is not the simulator's, and would be overwritten. {_ELSEWHERE}")
    folder.mkdir(exist_ok=True)
    for name in ours:
        (folder / name).unlink(missing_ok=True)
    for name in names:
        (new / name).replace(folder / name)
