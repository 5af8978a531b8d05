"""Comparing and updating DuckDB files by byte range."""

import fcntl
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

# An offset and a length.
Extent = tuple[int, int]
_HEADER_BYTES, _BLOCK_BYTES = 4096, 256 * 1024


def blocks_of(path: Path) -> list[Extent]:
    """The whole file: three headers, then the blocks. Each starts with a checksum of 8 bytes."""
    headers = [(number * _HEADER_BYTES, _HEADER_BYTES) for number in range(3)]
    return headers + [
        (at, _BLOCK_BYTES) for at in range(3 * _HEADER_BYTES, path.stat().st_size, _BLOCK_BYTES)
    ]


def checksums_of(path: Path) -> list[Extent]:
    return [(offset, 8) for offset, _ in blocks_of(path)]


def are_equal(first: Path, second: Path, extents: Iterable[Extent]) -> bool:
    """Whether two files have one size, and the same bytes in these extents."""
    with first.open("rb") as one, second.open("rb") as other:
        return first.stat().st_size == second.stat().st_size and all(
            os.pread(one.fileno(), length, offset) == os.pread(other.fileno(), length, offset)
            for offset, length in extents
        )


def patch(target: Path, source: Path, extents: Iterable[Extent]) -> None:
    """Give the target the source's size, and its bytes in these extents."""
    with source.open("rb") as new, target.open("r+b") as old:
        for offset, length in sorted(extents):
            old.seek(offset)
            old.write(os.pread(new.fileno(), length, offset))
        old.truncate(source.stat().st_size)


def is_unshared(path: Path) -> bool:
    """Whether it is certain that a file has no other name, and that no program has it open."""
    if sys.platform != "linux" or path.is_symlink() or path.stat().st_nlink > 1:
        return False
    try:
        with path.open("r+b") as file:
            # DuckDB's lock shows readers on other machines.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Opening a leased file signals the holder, by default with SIGIO, which would end it.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            # Linux grants a write lease only to a file's sole user. That finds `cp` and this process too.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        return False
    return True
