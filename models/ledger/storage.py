"""Where things are in a ledger folder, and how every connection is set up."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.models.errors import Refusal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SETTINGS_FILE = "gpuledger.toml"
DEFAULT_LEDGER = Path("ledger")


@dataclass(frozen=True)
class LedgerFolder:
    root: Path

    @property
    def working_file(self) -> Path:
        return self.root / "working.duckdb"

    @property
    def working_log(self) -> Path:
        """DuckDB's write-ahead log. It outlives a writer only if that was killed."""
        return self.root / "working.duckdb.wal"

    @property
    def scratch(self) -> Path:
        """The writer's temporary files. Each writer clears what an earlier one left."""
        return self.root / ".gpuledger-scratch"

    @property
    def lock_file(self) -> Path:
        return self.root / "writer.lock"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    @property
    def current_link(self) -> Path:
        return self.root / "current"

    @property
    def next_link(self) -> Path:
        return self.root / "current.next"

    @property
    def manifest(self) -> Path:
        return self.root / ".gpuledger-manifest"

    @property
    def last_visit(self) -> Path:
        return self.root / ".gpuledger-visit"

    @property
    def failed_loads(self) -> Path:
        return self.root / ".gpuledger-failed-loads"

    @property
    def audit_trail(self) -> Path:
        return self.root / "exclusions.jsonl"

    @property
    def restore_mark(self) -> Path:
        return self.root / ".gpuledger-restored"

    @property
    def status_file(self) -> Path:
        """It has a folder to itself, which can be shared or served without the rest of the ledger."""
        return self.root / "gate" / "status.tsv"

    def holds_a_ledger(self) -> bool:
        return (
            os.path.lexists(self.current_link)
            or bool(self.numbered_snapshots())
            or os.path.lexists(self.working_file)
        )

    def numbered_snapshots(self) -> list[Path]:
        """Oldest first."""
        return sorted(path for path in self.snapshots.glob("*.duckdb") if path.stem.isdecimal())

    def current_snapshot(self) -> Path | None:
        """The published file. A folder copied without its links holds the file itself as `current`."""
        return self.current_link.resolve() if os.path.lexists(self.current_link) else None


_OWN_NAMES = {
    getattr(LedgerFolder(Path()), name).parts[0]
    for name, member in vars(LedgerFolder).items()
    if isinstance(member, property)
}
# As many as Linux follows.
_MAX_LINKS = 40


def belongs_to_a_ledger(path: Path) -> bool:
    """Whether a writer uses this path, now or later. Inputs and settings may be kept beside its files."""
    parts = path.absolute().parts
    folders = (LedgerFolder(Path(*parts[:i])) for i, name in enumerate(parts) if name.lower() in _OWN_NAMES)
    # `current` and `snapshots` are common names, and alone make no ledger.
    return any(os.path.lexists(folder.working_file) or folder.numbered_snapshots() for folder in folders)


def _is_ledger_folder(path: Path) -> bool:
    """It takes two signs, since a stray `working.duckdb` must not close a whole home folder."""
    folder = LedgerFolder(path)
    signs = sum(map(os.path.lexists, (folder.working_file, folder.current_link, folder.lock_file)))
    with suppress(OSError):
        signs += signs == 1 and bool(folder.numbered_snapshots())
    return signs >= 2


def _link_chain(path: Path) -> Iterator[Path]:
    """The path and each that it leads to: a writer may replace a link, or follow it."""
    step = path.absolute()
    for _ in range(_MAX_LINKS):
        yield step
        try:
            step = step.parent / step.readlink()
        except OSError:
            return
    raise Refusal(f"{path} is a loop of links. Choose another place.")


def _with_real_parent(path: Path) -> Path:
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


def _refuse_own_file(path: Path) -> None:
    for step in _link_chain(path):
        if belongs_to_a_ledger(step) or belongs_to_a_ledger(_with_real_parent(step)):
            raise Refusal(f"{path} is one of a ledger's own files, or leads to one. Choose another place.")


def _refuse_inside(path: Path, place: Path) -> None:
    if ledger := next(filter(_is_ledger_folder, (place, *place.parents)), None):
        raise Refusal(f"{path} would land in the ledger folder {ledger.resolve()}. Choose another place.")


def refuse_ledger_path(path: Path) -> None:
    """Refuse an output that is, lies in or leads into any ledger's folder."""
    _refuse_own_file(path)
    for step in _link_chain(path):
        _refuse_inside(path, _with_real_parent(step))


def refuse_nested_ledger(root: Path) -> None:
    """Refuse to start a ledger inside another. One that is there already goes on."""
    _refuse_own_file(root)
    if not _is_ledger_folder(root):
        _refuse_inside(root, Path(os.path.realpath(root)).parent)


def refuse_text_output(path: Path) -> None:
    """Refuse also settings, and any database: a backup, or a hard link to a snapshot."""
    refuse_ledger_path(path)
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(12)[8:] == b"DUCK" or path.resolve().name == SETTINGS_FILE:
                    raise Refusal(f"{path} holds a database or gpuledger's settings. Choose another file.")


def connect() -> DuckDBPyConnection:
    """A fresh in-memory database to attach a ledger file to, so that no instance is shared."""
    # Not at the top: the agent runs on every host, and needs only the paths.
    import duckdb

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    connection.execute("set global TimeZone = 'UTC'")
    connection.execute("set enable_progress_bar = false")
    return connection


def attach(connection: DuckDBPyConnection, path: Path, name: str, *, read_only: bool = False) -> None:
    # Without a type, DuckDB guesses one from the file's name and content.
    options = "type duckdb, read_only" if read_only else "type duckdb"
    connection.execute(f"attach {sql_text(path.absolute())} as {name} ({options})")


def sql_text(text: object) -> str:
    """A string literal, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def flush(path: Path) -> None:
    """Make a file's content, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, text: str, *, new_mode: int | None = None) -> None:
    """Readers see the old file or the new one, never a part. An existing file keeps its mode."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("x", encoding="utf-8", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            partial.chmod(path.stat().st_mode)
        elif new_mode is not None:
            partial.chmod(new_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, text: str) -> None:
    """Replaces a file whole. A device or a pipe, such as /dev/stdout, is written to and never replaced."""
    refuse_text_output(path)
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")
        else:
            write_atomically(path, text)
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}. Choose a file in a writable folder.") from None
