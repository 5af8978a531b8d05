"""The files of a ledger: publishing the working file, and mending it. The caller holds the lock."""

import shutil
from collections.abc import Callable
from pathlib import Path

import duckdb

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.integrity import damage_in, is_damage
from gpuledger.models.ledger.storage import LedgerFolder, attach, connect, flush

# In `meta`, the number of transactions so far. It tells which of two files is the newer.
COMMITS = "commits"
_COMPARED_BYTES = 1024**2


def publish(folder: LedgerFolder) -> None:
    """Each snapshot gets a new name: DuckDB would serve a reused one from its cache."""
    known = [*folder.numbered_snapshots(), folder.current_snapshot()]
    number = max((int(path.stem) for path in known if path and path.stem.isdecimal()), default=0) + 1
    snapshot = folder.snapshots / f"{number:010}.duckdb"
    drop_retired(folder)
    _copy_durably(folder.working_file, snapshot)
    link = folder.next_link
    link.unlink(missing_ok=True)
    link.symlink_to(snapshot.relative_to(folder.root))
    link.replace(folder.current_link)
    flush(folder.root)


def drop_retired(folder: LedgerFolder) -> None:
    """A reader that has one open keeps it, and one about to open it turns to the current one."""
    current = _published(folder)
    for path in folder.numbered_snapshots():
        if current and path.resolve() != current.resolve():
            path.unlink()


def replace_working_file(folder: LedgerFolder, new: Path) -> None:
    flush(new)
    # The log of one file would corrupt another.
    folder.working_log.unlink(missing_ok=True)
    new.replace(folder.working_file)
    flush(folder.root)


def mend_working_file(folder: LedgerFolder, notify: Callable[[str], None]) -> bool:
    """Whether `current` equals the working file. Leaves a sound one that has all that was published."""
    working, published = folder.working_file, _published(folder)
    if published and not folder.working_log.exists() and _are_equal(working, published):
        return folder.current_link.exists()
    commits = commits_in(working)
    published_commits = commits_in(published) if published else None
    if commits is not None and commits >= (published_commits or 0) and not damage_in(working):
        return False
    if published and published_commits is not None and not damage_in(published):
        if working.exists():
            notify(f"{working} is damaged. Going on from the published snapshot, which is sound.")
        shutil.copyfile(published, folder.scratch / "mended")
        replace_working_file(folder, folder.scratch / "mended")
    elif published:
        raise Refusal(
            f"The working file and the snapshot in {folder.root} are both damaged or missing. "
            "Run `gpuledger restore --replace FILE` with a backup, "
            f"or with an older file in {folder.snapshots}."
        )
    elif working.exists():
        aside = working.with_suffix(".damaged")
        folder.working_log.unlink(missing_ok=True)
        working.replace(aside)
        notify(f"{working} is damaged and was never published. Starting anew; it is kept as {aside.name}.")
    return False


def commits_in(path: Path) -> int | None:
    """None for a file that is missing or cannot be opened for damage."""
    if not path.exists():
        return None
    try:
        with connect() as connection:
            attach(connection, path, "counted", read_only=True)
            query = "select coalesce(max(value::bigint), 1) from counted.landed.meta where name = ?"
            return int(connection.sql(query, params=[COMMITS]).fetchall()[0][0])
    except duckdb.CatalogException:
        return 0
    except duckdb.Error as error:
        if is_damage(error):
            return None
        raise


def _published(folder: LedgerFolder) -> Path | None:
    """Some ways of copying a folder leave its links out."""
    return folder.current_snapshot() or next(reversed(folder.numbered_snapshots()), None)


def _are_equal(first: Path, second: Path) -> bool:
    """Far quicker than checking either, and no accident damages two files alike."""
    if not (first.exists() and second.exists()) or first.stat().st_size != second.stat().st_size:
        return False
    with first.open("rb", buffering=0) as one, second.open("rb", buffering=0) as other:
        while block := one.read(_COMPARED_BYTES):
            if block != other.read(len(block)):
                return False
    return True


def _copy_durably(source: Path, target: Path) -> None:
    partial = target.with_name("partial")
    try:
        shutil.copyfile(source, partial)
        flush(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    flush(target.parent)
