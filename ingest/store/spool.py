"""Parsed rows that wait for the writer: in memory while they are few, then in files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import polars as pl
from filelock import FileLock, Timeout

from gpuledger.models.errors import Refusal

BYTES_IN_MEMORY = 64 * 1024**2
# What a frame costs beside its values.
FRAME_BYTES = 8 * 1024
_PREFIX = ".gpuledger-spool-"

Part = pl.DataFrame | Path


class Spool:
    def __init__(self, folder: Path | None = None, room: int | None = None) -> None:
        """Without a folder, everything stays in memory."""
        self.folder = folder
        self._room = BYTES_IN_MEMORY if room is None else room

    def put(self, frame: pl.DataFrame) -> Part:
        size = int(frame.estimated_size()) + FRAME_BYTES
        if self.folder is None or size <= self._room:
            self._room -= size
            return frame
        path = self.folder / f"{uuid4().hex}.arrow"
        try:
            frame.write_ipc(path, compression="lz4")
        except (OSError, pl.exceptions.ComputeError) as error:
            raise _unwritable(self.folder.parent, error) from error
        return path


def frame_of(part: Part) -> pl.DataFrame:
    return pl.read_ipc(part.read_bytes()) if isinstance(part, Path) else part


@contextmanager
def spooling(ledger: Path) -> Iterator[Spool]:
    """A spool in the ledger's folder, since /tmp may be memory. Those of killed commands are removed."""
    folder = ledger.absolute() / f"{_PREFIX}{uuid4().hex}"
    owner = FileLock(folder.with_suffix(".lock"))
    try:
        ledger.mkdir(parents=True, exist_ok=True)
        for other in ledger.glob(f"{_PREFIX}*/"):
            with suppress(Timeout, OSError), FileLock(other.with_suffix(".lock"), timeout=0):
                _remove(other)
        owner.acquire()
        folder.mkdir()
    except OSError as error:
        raise _unwritable(ledger, error) from error
    try:
        yield Spool(folder)
    finally:
        _remove(folder)
        owner.release()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def _unwritable(ledger: Path, error: Exception) -> Refusal:
    return Refusal(
        f"Cannot write the ledger in {ledger}: {error}. What was published is intact. "
        "Check free space and permissions, then run the command again."
    )
