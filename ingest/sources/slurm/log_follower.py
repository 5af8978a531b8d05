"""Reads a controller log from where the last run stopped, across rotations."""

import glob
import hashlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from gpuledger.ingest.io.files import CHUNK_BYTES, InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm.controller_log import LogReader, cover_drains
from gpuledger.models.errors import Refusal


class _Position(msgspec.Struct):
    # Of the first line, which stays the same when the file grows, is renamed or is compressed.
    fingerprint: str
    offset: int
    lines: int
    read_at: datetime
    unbroken_since: datetime | None


def follow(path: Path, landing: Landing, name: str, cluster: str, since: datetime, now: datetime) -> None:
    """`since` bounds how old a rotated file may be on the first run."""
    stored = landing.cursor(name)
    before = msgspec.json.decode(stored, type=_Position) if stored else None
    try:
        current = InputFile(path, str(path))
        fingerprint = _fingerprint(current)
        is_same = before and before.fingerprint == fingerprint and path.stat().st_size >= before.offset
        rotated = [] if is_same and fingerprint else _rotated(path, before.read_at if before else since)
        start, is_unbroken = None, bool(is_same)
        for file in rotated:
            log = LogReader(landing, file.modified_at)
            log.read(file.blocks())
            log.land(cluster)
            start = start or log.first
            is_unbroken |= before is not None and before.fingerprint in ("", _fingerprint(file))
        position = before if before and is_same else _Position(fingerprint, 0, 0, now, None)
        log = LogReader(landing, now)
        position.lines = log.read(_new_lines(path, position), position.lines)
    except OSError as error:
        raise Refusal(
            f"Cannot read {path}: {error.strerror}. Correct controller_log or its permissions."
        ) from None
    except Refusal as refusal:
        raise Refusal(f"controller_log {path}: {refusal}") from None
    if not is_same and position.lines > 100 and not log.is_controller:
        raise Refusal(f"{path} has no line of slurmctld. Set controller_log to SlurmctldLogFile.")
    log.land(cluster)
    position.unbroken_since = (
        (before.unbroken_since if before and is_unbroken else None) or start or log.first
    )
    position.read_at = now
    # A file that stopped growing may be a stale copy, so only its own lines vouch for it.
    if position.unbroken_since and log.last:
        cover_drains(landing, cluster, position.unbroken_since, log.last)
    landing.set_cursor(name, msgspec.json.encode(position).decode())


def _fingerprint(file: InputFile) -> str:
    file.path.stat()
    line, newline, _ = file.head().partition("\n")
    return hashlib.sha256(line.encode()).hexdigest() if newline else ""


def _rotated(path: Path, since: datetime) -> list[InputFile]:
    """Oldest first. The newest is always among them: it was renamed, perhaps without being written to."""
    siblings = [InputFile(each, str(each)) for each in path.parent.glob(f"{glob.escape(path.name)}[.-]*")]
    by_age = sorted(
        (file for file in siblings if file.path.is_file()), key=lambda file: file.path.stat().st_mtime
    )
    return [file for file in by_age if file is by_age[-1] or (file.modified_at or since) >= since]


def _new_lines(path: Path, position: _Position) -> Iterator[bytes]:
    """Moves the position on. A line that is still being written waits for the next run."""
    with path.open("rb") as stream:
        stream.seek(position.offset)
        while chunk := stream.read(CHUNK_BYTES):
            length = chunk.rfind(b"\n") + 1 or (len(chunk) if len(chunk) == CHUNK_BYTES else 0)
            if not length:
                return
            position.offset += length
            stream.seek(position.offset)
            yield chunk[:length]
