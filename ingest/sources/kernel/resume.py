"""Knows a log again by its content, after it has grown, been renamed or been compressed."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing

# A text is known by its length, all of its start, and its end.
START_BYTES = 16 * 1024**2
END_BYTES = 4096
# Hosts of one image begin their logs with the same line.
LOGS_REMEMBERED_PER_FIRST_LINE = 1_000


class Told(msgspec.Struct, omit_defaults=True):
    """The options that change what a line means."""

    host: str | None = None
    timezone: str | None = None
    year: int | None = None
    boot_time: datetime | None = None


class Log(msgspec.Struct):
    told: Told
    source: str
    log_id: str = ""
    revision: int = 0
    size: int = 0
    lines: int = 0
    digest: str = ""
    has_kernel_lines: bool = False


class _Digest:
    def __init__(self) -> None:
        self.size, self._start, self._end = 0, 0, b""

    def add(self, data: memoryview) -> None:
        self._start = zlib.crc32(data[: max(0, START_BYTES - self.size)], self._start)
        self._end = (self._end + data[-END_BYTES:])[-END_BYTES:]
        self.size += len(data)

    def value(self) -> str:
        return f"{self._start:08x}{zlib.crc32(self._end):08x}"


class Bookmark:
    """Where reading of one file starts, and with which options. Options given earlier still hold."""

    def __init__(self, file: InputFile, head: str, landing: Landing) -> None:
        self._landing = landing
        self._name = bookmark_name(head)
        self._known = msgspec.json.decode(landing.cursor(self._name) or "[]", type=list[Log])
        self._digest = _Digest()
        options = landing.options
        given = Told(options.host, options.timezone, options.year, options.boot_time)
        earlier, has_grown = self._earlier(file, given.host)
        self.log = earlier or Log(given, file.name)
        old = self.log.told
        told = Told(
            given.host or old.host,
            given.timezone or old.timezone,
            given.year or (None if has_grown else old.year),
            given.boot_time or old.boot_time,
        )
        is_retold = msgspec.structs.replace(told, year=given.year or old.year) != old
        self.is_done = earlier is not None and not has_grown and not is_retold
        self.start_line = 0 if is_retold else self.log.lines
        self.log.told = told
        self.log.revision += is_retold

    def measured(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._digest.add(memoryview(block))
            yield block

    def save(self, lines: int) -> None:
        log = self.log
        log.size, log.digest, log.lines = self._digest.size, self._digest.value(), lines
        log.source = self._landing.source
        log.log_id = log.log_id or _hash(
            repr((self._name, log.size, log.digest, log.told.host, self._landing.options.cluster))
        )
        others = [other for other in self._known if other is not log]
        remembered = [*others, log][-LOGS_REMEMBERED_PER_FIRST_LINE:]
        self._landing.set_cursor(self._name, msgspec.json.encode(remembered).decode())

    def _earlier(self, file: InputFile, host: str | None) -> tuple[Log | None, bool]:
        """The longest known log that this file begins with, and whether the file goes on after it."""
        # Another --host for the same file is a correction. For another file it is another host's log.
        waiting = [
            log
            for log in self._known
            if not host or log.told.host in (None, host) or (file.is_regular and log.source == file.name)
        ]
        waiting.sort(key=lambda log: (log.size, log.source == file.name), reverse=True)
        found, digest = None, _Digest()
        for block in file.blocks() if waiting else ():
            rest = memoryview(block)
            while waiting and waiting[-1].size <= digest.size + len(rest):
                log = waiting.pop()
                wanted = log.size - digest.size
                digest.add(rest[:wanted])
                rest = rest[wanted:]
                found = log if log.digest == digest.value() else found
            digest.add(rest)
            if not waiting and (not found or digest.size > found.size):
                break
        return found, bool(found and digest.size > found.size)


def bookmark_name(head: str) -> str:
    """Files with the same one share a cursor."""
    return _hash(head.partition("\n")[0][:256])


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
