"""Copies of the published snapshot: backups, and the views as Parquet. Neither blocks a writer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from gpuledger.app.pipeline.update import Notify
from gpuledger.ingest.store import snapshots, writer
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.integrity import damage_in
from gpuledger.models.ledger.storage import (
    LedgerFolder,
    attach,
    connect,
    flush,
    refuse_ledger_path,
    sql_text,
    write_atomically,
)
from gpuledger.queries.ledger import attach_current, refusing_damage


def back_up(ledger: Path, target: Path, *, replace: bool = False) -> None:
    """One DuckDB file with the snapshot and the audit trail. Copying reads, and so checks, every value."""
    refuse_ledger_path(target)
    with _copying(ledger, target.parent) as (connection, scratch):
        if target.is_dir():
            raise Refusal(f"{target} is a folder. Name a new file.")
        _refuse_existing([target], replace)
        copy, trail = scratch / "backup.duckdb", LedgerFolder(ledger).audit_trail
        attach(connection, copy, "copied")
        connection.execute("copy from database ledger to copied")
        if trail.exists():
            text = trail.read_bytes().decode(errors="replace")
            connection.execute("create table copied.landed.audit_trail as select ? as text", [text])
        connection.execute("checkpoint copied; detach copied")
        _put_in_place(copy, target)


def restore(backup: Path, ledger: Path, notify: Notify, *, replace: bool = False) -> None:
    """An audit trail that is already there stays: it records what was really done."""
    trail = _verified_trail(backup)
    folder = LedgerFolder(ledger)
    with writer.holding(folder, notify):
        if not replace and _has_data(folder):
            raise Refusal(
                f"There is a ledger in {ledger} already. Choose an empty folder with --ledger, "
                "or pass --replace to discard it."
            )
        if trail is not None and not folder.audit_trail.exists():
            write_atomically(folder.audit_trail, trail)
        write_atomically(folder.restore_mark, datetime.now(UTC).isoformat())
        writer.rewrite(backup, folder, then="drop table if exists landed.audit_trail")
        snapshots.publish(folder)


def export(ledger: Path, target: Path, views: Sequence[str], *, replace: bool = False) -> dict[str, int]:
    """A Parquet file for each view, all from one snapshot. Returns the number of rows in each."""
    refuse_ledger_path(target)
    with _copying(ledger, target) as (connection, scratch):
        listed = "select name from (show tables from ledger.main) order by name"
        known = [name for (name,) in connection.sql(listed).fetchall()]
        if unknown := [name for name in views if name not in known]:
            raise Refusal(f"There is no view {unknown[0]!r}. Choose from: {', '.join(known)}.")
        files = {name: f"{name}.parquet" for name in views or known}
        _refuse_existing([target / file for file in files.values()], replace)
        rows = {}
        for name, file in files.items():
            copy = (
                f'copy ledger.main."{name}" to {sql_text(scratch / file)} (format parquet, compression zstd)'
            )
            rows[name] = connection.execute(copy).fetchall()[0][0]
        for file in files.values():
            _put_in_place(scratch / file, target / file)
    return rows


@contextmanager
def _copying(ledger: Path, destination: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """The snapshot as `ledger`, and a hidden folder from which whole files are moved into place."""
    with connect() as connection:
        snapshot = attach_current(connection, LedgerFolder(ledger))
        try:
            with refusing_damage(snapshot):
                _refuse_newer(connection)
            destination.mkdir(parents=True, exist_ok=True)
            with (
                refusing_damage(snapshot),
                TemporaryDirectory(dir=destination, prefix=".partial-") as scratch,
            ):
                yield connection, Path(scratch).absolute()
        except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
            raise Refusal(
                f"Cannot write to {destination}: {error}. Check free space and permissions."
            ) from error


def _refuse_newer(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute("use ledger")
    schema.refuse_newer(int(schema.read_meta(connection, "format_version") or 0))


def _refuse_existing(targets: list[Path], replace: bool) -> None:
    if not replace and (existing := [path for path in targets if path.exists()]):
        raise Refusal(f"{existing[0]} exists already. Choose another place, or pass --replace.")


def _put_in_place(finished: Path, target: Path) -> None:
    flush(finished)
    if target.exists():
        finished.chmod(target.stat().st_mode)
    finished.replace(target)
    flush(target.parent)


def _verified_trail(backup: Path) -> str | None:
    """Refuses all but a sound ledger that this version can read. Returns its audit trail."""
    fix = "Nothing was changed. Give a file that `gpuledger backup` wrote."
    try:
        if damage := damage_in(backup):
            raise Refusal(f"{backup} is damaged, or not a backup ({damage}). {fix}")
        with connect() as connection:
            attach(connection, backup, "ledger", read_only=True)
            _refuse_newer(connection)
            has_trail = connection.sql("from duckdb_tables() where table_name = 'audit_trail'").fetchall()
            return str(connection.sql("from landed.audit_trail").fetchall()[0][0]) if has_trail else None
    except duckdb.CatalogException:
        raise Refusal(f"{backup} is a database, but not a ledger. {fix}") from None
    except duckdb.Error as error:
        raise Refusal(f"Cannot open {backup}: {error}. {fix}") from None


def _has_data(folder: LedgerFolder) -> bool:
    """A first ingest that was refused leaves an empty working file behind."""
    is_published = folder.current_snapshot() or folder.numbered_snapshots()
    return bool(
        is_published or (folder.working_file.exists() and snapshots.commits_in(folder.working_file) != 0)
    )
