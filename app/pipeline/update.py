"""Source, parse, land, derive, publish."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.app.actions.audit import correction
from gpuledger.app.settings.remembering import remember
from gpuledger.ingest.batch import Batch
from gpuledger.ingest.io.files import InputFile, find_files
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.reloading import Forgotten
from gpuledger.ingest.sources import exact_kind, reader_for
from gpuledger.ingest.store.merge import merge, stage
from gpuledger.ingest.store.snapshots import COMMITS
from gpuledger.ingest.store.spool import Spool, spooling
from gpuledger.ingest.store.writer import Unchanged, writing
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.frames import conform
from gpuledger.models.ledger.loads import COMMAND_LINE, new_load, write_loads
from gpuledger.models.ledger.storage import LedgerFolder, connect, refuse_nested_ledger, sql_text
from gpuledger.models.ledger.tables.corrections import CORRECTIONS
from gpuledger.models.ledger.tables.table import UNNAMED_CLUSTER
from gpuledger.models.ledger.visits import Visit, write_visit
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import Stage
from gpuledger.queries.build.health import store_health
from gpuledger.queries.build.refresh import refresh
from gpuledger.queries.build.versions import versions
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_fits import store_risk_fits

Notify = Callable[[str], None]


@contextmanager
def updating(
    ledger: Path,
    settings: Settings,
    notify: Notify = lambda _: None,
    *,
    shrink: bool = False,
    derive_with: Stage = refresh,
) -> Iterator[Batch]:
    """Fill the batch under the writer's lock. Leaving without an error derives and publishes it.

    Whoever changes landed tables other than through the batch must pass `derive_with=derive`.
    """
    folder = LedgerFolder(ledger)
    with writing(folder, notify, shrink=shrink) as connection:
        connection.execute(f"set memory_limit = {sql_text(settings.database_memory)}")
        batch = Batch(connection, Spool(folder.scratch))
        yield batch
        batch.merge()
        update = remember(connection, ledger, settings)
        _derive(batch, update.settings, derive_with)
    for notice in update.notices:
        notify(notice)


@contextmanager
def loading(
    ledger: Path, settings: Settings, notify: Notify = lambda _: None, *, derive_with: Stage = refresh
) -> Iterator[Batch]:
    """The same for sources that take time to read: the lock is taken only on leaving.

    A batch that changes no row publishes nothing, unless the settings have changed.
    """
    folder = LedgerFolder(ledger)
    refuse_nested_ledger(ledger)
    with spooling(ledger) as spool:
        with _published(folder, settings, notify) as snapshot:
            _refuse_demo(snapshot, ledger)
            commits = _commits(snapshot)
            batch = Batch(snapshot, spool)
            yield batch
        with writing(folder, notify) as connection:
            connection.execute(f"set memory_limit = {sql_text(settings.database_memory)}")
            _refuse_demo(connection, ledger)
            if _commits(connection) < commits:
                raise Refusal("The ledger was restored while the input was read. Run the command again.")
            update = remember(connection, ledger, settings)
            is_current = not update.has_changed and all(
                schema.read_meta(connection, name) == each for name, each in versions(update.settings).items()
            )
            visit = Visit(datetime.now(UTC), batch.sources())
            if not batch.merge(connection) and is_current:
                write_visit(folder, visit)
                raise Unchanged
            _derive(batch, update.settings, derive_with)
    for notice in update.notices:
        notify(notice)


def land_file(batch: Batch, kind: str, file: InputFile, options: ReadOptions) -> Landing:
    options.progress(f"Reading {file.name}")
    try:
        kind = exact_kind(kind, file.in_encoding(options.encoding))
        reader = reader_for(kind)
        with batch.file(kind, file, options) as (content, landing):
            reader.read(content, landing)
            if landing.rejects and not landing.rows_kept:
                first = landing.rejects[0]
                place = f"Line {first['line']}: " if first["line"] else ""
                raise Refusal(f"No record could be read as {kind}. {place}{first['reason']}")
    except Forgotten:
        raise
    except Refusal as refusal:
        raise Refusal(f"{file.name}: {refusal}") from refusal
    return landing


def land_files(batch: Batch, kind: str, sources: Iterable[str], options: ReadOptions) -> list[Landing]:
    with ExitStack() as cleanup:
        files = files_to_land(kind, sources, cleanup)
        batch.look_up(files)
        return [land_file(batch, kind, file, options) for file in files]


def files_to_land(kind: str, sources: Iterable[str], cleanup: ExitStack) -> list[InputFile]:
    reader_for(kind)
    if not (files := find_files(sources, cleanup)):
        raise Refusal("There are no files in that folder. Check the path.")
    return files


def _derive(batch: Batch, settings: Settings, derive_with: Stage) -> None:
    if batch.corrections:
        _audit(batch)
    derive_with(batch.connection, settings)
    store_risk_fits(batch.connection)
    store_health(batch.connection, settings)


def _audit(batch: Batch) -> None:
    now = datetime.now(UTC)
    load = replace(new_load("correction", COMMAND_LINE, None, {}), loaded_at=now)
    rows = [
        correction(each.action, each.summary, each.note, now)
        | {"cluster": each.cluster or UNNAMED_CLUSTER, "source": COMMAND_LINE}
        for each in batch.corrections
    ]
    write_loads(batch.connection, [load])
    frame = conform(CORRECTIONS, rows).with_columns(load_id=pl.lit(load.load_id, pl.Int64))
    stage(batch.connection, CORRECTIONS, [frame])
    merge(batch.connection, CORRECTIONS)


@contextmanager
def _published(folder: LedgerFolder, settings: Settings, notify: Notify) -> Iterator[DuckDBPyConnection]:
    """The ledger as readers see it, after any mending or migration that it needs; else an empty one."""
    published = _open_in_present_format(folder)
    if not published and folder.holds_a_ledger():
        with writing(folder, notify):
            raise Unchanged
    if not published and not folder.current_snapshot():
        with connect() as connection:
            schema.bring_up_to_date(connection)
            yield connection
        return
    if not (published := published or _open_in_present_format(folder)):
        with updating(folder.root, settings, notify):
            pass
    with published or Ledger(folder.root) as ledger, ledger.cursor() as cursor:
        yield cursor


def _open_in_present_format(folder: LedgerFolder) -> Ledger | None:
    with suppress(Refusal):
        published = Ledger(folder.root)
        if published.meta("format_version") == str(schema.FORMAT_VERSION):
            return published
        published.close()
    return None


def _commits(connection: DuckDBPyConnection) -> int:
    return int(schema.read_meta(connection, COMMITS) or 0)


def _refuse_demo(connection: DuckDBPyConnection, ledger: Path) -> None:
    if schema.read_meta(connection, "simulated_clusters"):
        raise Refusal(
            f"The ledger in {ledger} holds the demo's simulated fleet, which real data must not join. "
            "Choose another folder with --ledger, or delete this one."
        )
