"""The one writer of a ledger: lock, change a private file in one transaction, publish a snapshot."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from gpuledger.models import schema
from gpuledger.models.errors import Refusal
from gpuledger.models.storage import LedgerFolder, connect, sql_text

LOCK_WAIT_SECONDS = 600
# A reader that has resolved `current` but not yet opened it still finds its file.
SNAPSHOTS_KEPT = 2


@contextmanager
def writing(folder: LedgerFolder, notify: Callable[[str], None]) -> Iterator[duckdb.DuckDBPyConnection]:
    """Everything done inside is published together, or not at all."""
    try:
        folder.snapshots.mkdir(parents=True, exist_ok=True)
        with _locked(folder, notify):
            with _transaction(folder) as connection:
                yield connection
            _publish(folder)
    except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
        raise Refusal(
            f"Cannot write the ledger in {folder.root}: {error}. What was published is intact. "
            "Check free space and permissions, then run the command again."
        ) from error


@contextmanager
def _locked(folder: LedgerFolder, notify: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(folder.lock_file)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            notify(f"Waiting for another gpuledger to finish writing to {folder.root}.")
            lock.acquire(timeout=LOCK_WAIT_SECONDS)
    except Timeout:
        raise Refusal(
            f"Another gpuledger is still writing to {folder.root}. Try again when it ends."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _transaction(folder: LedgerFolder) -> Iterator[duckdb.DuckDBPyConnection]:
    published = folder.current_snapshot()
    if published and published.exists() and not folder.working_file.exists():
        # Starting empty would publish a snapshot without the history.
        _copy_durably(published, folder.working_file)
    with connect() as connection:
        connection.execute(f"set temp_directory = {sql_text(folder.root / 'spill')}")
        connection.execute(f"attach {sql_text(folder.working_file)} as ledger")
        connection.execute("use ledger")
        connection.begin()
        schema.bring_up_to_date(connection)
        yield connection
        connection.commit()
        connection.execute("checkpoint ledger")


def _publish(folder: LedgerFolder) -> None:
    """Each snapshot gets a new name: DuckDB would serve a reused one from its cache."""
    older = sorted(folder.snapshots.glob("[0-9]*.duckdb"))
    snapshot = folder.snapshots / f"{int(older[-1].stem) + 1 if older else 1:010}.duckdb"
    _copy_durably(folder.working_file, snapshot)
    link = folder.root / "current.next"
    link.unlink(missing_ok=True)
    link.symlink_to(snapshot.relative_to(folder.root))
    link.replace(folder.current_link)
    _flush(folder.root)
    for path in [*older, snapshot][:-SNAPSHOTS_KEPT]:
        path.unlink()


def _copy_durably(source: Path, target: Path) -> None:
    partial = target.with_name("partial")
    try:
        shutil.copyfile(source, partial)
        _flush(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
