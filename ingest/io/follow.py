"""Knows a file again after it has grown, been renamed or been compressed, and reads only what is new."""

import glob
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from gpuledger.ingest.io import files
from gpuledger.ingest.io.files import InputFile
from gpuledger.models.errors import Refusal

# A text is known by its length, this much of its start, and this much of its end.
START_BYTES = 1024**2
END_BYTES = 4096


class Fingerprint(NamedTuple):
    """Of the unpacked bytes, so that it holds whatever the compression and the encoding."""

    size: int
    # To look it up by: a checksum of the longest start whose length is a power of two.
    start: str
    digest: str


@dataclass(frozen=True)
class _Part(InputFile):
    """Some bytes of an uncompressed file, which may be growing."""

    start: int = 0
    end: int = 0

    def unpacked(self) -> Iterator[bytes]:
        with self._open() as (raw, _):
            raw.seek(self.start)
            while (at := raw.tell()) < self.end:
                # A chunk that ends with a line needs no copying to become a block.
                length = min(END_BYTES, files.CHUNK_BYTES)
                last = os.pread(raw.fileno(), length, at + files.CHUNK_BYTES - length)
                spare = length - last.rfind(b"\n") - 1 if len(last) == length and b"\n" in last else 0
                if not (chunk := raw.read(min(files.CHUNK_BYTES - spare, self.end - at))):
                    return
                yield chunk


@dataclass(frozen=True)
class _Archive(InputFile):
    """Measures itself while it is read, which saves unpacking it twice."""

    # By the length of a start of the text, its last bytes. The caller says which lengths it wants.
    ends: dict[int, bytes] = field(default_factory=dict, compare=False)
    sizes: list[int] = field(default_factory=list, compare=False)

    def unpacked(self) -> Iterator[bytes]:
        size, last = 0, b""
        for chunk in super().unpacked():
            for at in self.ends:
                if size < at <= size + len(chunk):
                    self.ends[at] = (last + chunk[: at - size][-END_BYTES:])[-END_BYTES:]
            size, last = size + len(chunk), (last + chunk[-END_BYTES:])[-END_BYTES:]
            yield chunk
        self.ends[size] = last
        self.sizes.append(size)


class Content:
    """What a file holds at this moment. `file` reads just that, even if more is written."""

    def __init__(self, file: InputFile, *, whole_lines: bool = False) -> None:
        """`whole_lines` leaves out a last line that is still being written."""
        self.head = next(file.unpacked(), b"")[:START_BYTES]
        self._stored_bytes = end = file.path.stat().st_size
        self.file: _Part | _Archive
        names = (file.path, file.name, file.is_regular, file.encoding)
        if file.is_compressed or end < len(self.head):
            self.file = _Archive(*names)
        else:
            if whole_lines:
                last = _read(file.path, end - START_BYTES, end)
                end -= len(last) - last.rfind(b"\n") - 1
            self.head = _read(file.path, 0, min(end, START_BYTES))
            self.file = _Part(*names, end=end)
        # A text that this one begins with has one of these as its `start`.
        self.starts = [self._start(2**power // 2) for power in range(len(self.head).bit_length() + 1)]
        self.starts.append(_first_line_key(self.head))

    @property
    def size(self) -> int:
        if isinstance(self.file, _Part):
            return self.file.end
        if not self.file.sizes:
            self._measure(self.file)
        return self.file.sizes[0]

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint(self.size)

    def identity(self) -> str:
        """Tells contents apart, without unpacking."""
        end = _read(self.file.path, self._stored_bytes - END_BYTES, self._stored_bytes)
        return f"{self._stored_bytes}/{zlib.crc32(self.head)}/{zlib.crc32(end)}"

    def beginnings(self, known: Iterable[Fingerprint]) -> set[Fingerprint]:
        """The known texts that this one equals or begins with."""
        known = {each for each in known if each.start in self.starts}
        if known and isinstance(self.file, _Archive):
            self.file.ends.update({each.size: b"" for each in known})
            self._measure(self.file)
        return {
            each for each in known if each.size <= self.size and _agree(each, self._fingerprint(each.size))
        }

    def refuse_if_replaced(self) -> None:
        """Call it after reading: a log may be rotated at any moment."""
        if isinstance(self.file, _Part) and _read(self.file.path, 0, len(self.head)) != self.head:
            raise Refusal("It was replaced while it was being read. Run the command again.")

    def _measure(self, archive: _Archive) -> None:
        for _ in archive.unpacked():
            pass

    def _start(self, size: int) -> str:
        power = min(size, START_BYTES).bit_length()
        return f"{power:02x}{zlib.crc32(self.head[: 2**power // 2]):08x}"

    def _fingerprint(self, size: int) -> Fingerprint:
        file = self.file
        end = _read(file.path, size - END_BYTES, size) if isinstance(file, _Part) else file.ends[size]
        return Fingerprint(
            size, self._start(size), f"{zlib.crc32(self.head[:size]):08x}{zlib.crc32(end):08x}"
        )


def unread(
    file: InputFile, bytes_read: int, lines_read: int, context_lines: int = 0
) -> tuple[InputFile, int]:
    """The rest of a `Content.file`, and the number of lines before that.

    It starts at least `context_lines` early, and at the top where the file is compressed or in UTF-16.
    `lines_read` includes a last line that had no end, which is read again.
    """
    if not isinstance(file, _Part) or not bytes_read or b"\0" in _read(file.path, 0, END_BYTES):
        return file, 0
    start, lines = _lines_back(file.path, bytes_read, context_lines)
    if not start:
        return file, 0
    return replace(file, start=start, encoding=file.encoding or "utf-8"), lines_read - lines


def rotated_copies(path: Path, since: datetime) -> list[InputFile]:
    """Those written to since then, oldest first. The newest always counts: it may only have been renamed."""
    siblings = [each for each in path.parent.glob(f"{glob.escape(path.name)}[.-]*") if each.is_file()]
    by_age = [InputFile(each, str(each)) for each in sorted(siblings, key=lambda each: each.stat().st_mtime)]
    return [file for file in by_age if file is by_age[-1] or (file.modified_at or since) >= since]


def _lines_back(path: Path, end: int, wanted: int) -> tuple[int, int]:
    """The start of a line that is `wanted` whole lines or more before `end`, and the lines from there."""
    if not wanted and _read(path, end - 1, end) == b"\n":
        return end, 0
    length = END_BYTES
    while length < end:
        _, found, rest = _read(path, end - length, end).partition(b"\n")
        if found and (lines := rest.count(b"\n")) >= wanted:
            return end - len(rest), lines + (rest[-1:] not in (b"", b"\n"))
        length += length // 2
    return 0, 0


def _first_line_key(head: bytes) -> str:
    """The `start` of a log that was loaded in format 1."""
    line = head[:END_BYTES].partition(b"\n")[0].decode(errors="replace")[:256]
    return f"line/{sha256(line.encode()).hexdigest()[:16]}"


def _agree(known: Fingerprint, found: Fingerprint) -> bool:
    # Format 1 summed a longer start.
    return known.digest[8:] == found.digest[8:] if known.start.startswith("line/") else known == found


def _read(path: Path, start: int, end: int) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(end - stream.seek(max(0, start)))
    except OSError as error:
        raise Refusal(f"It could no longer be read ({error.strerror}). Run the command again.") from None
