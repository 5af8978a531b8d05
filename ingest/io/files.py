"""Files, folders and standard input, unpacked and in UTF-8."""

import bz2
import codecs
import gzip
import lzma
import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from glob import iglob
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, cast

import zstandard

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import belongs_to_a_ledger
from gpuledger.models.limits import (
    MAX_DECOMPRESSION_RATIO,
    MAX_LINE_BYTES,
    MAX_REPLY_BYTES,
    RATIO_APPLIES_FROM_BYTES,
)

CHUNK_BYTES = 4 * 1024**2
HEAD_BYTES = 64 * 1024
# Logs pack less well than this. An archive with a denser chunk is measured before it is parsed further.
_USUAL_RATIO = 200
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_UNPACKERS = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open}


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str
    # False for a pipe, whose copy says nothing about when it was written.
    is_regular: bool = True

    @property
    def modified_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.path.stat().st_mtime, UTC) if self.is_regular else None

    def chunks(self) -> Iterator[bytes]:
        """The content in large pieces, unpacked, without a byte-order mark; UTF-16 becomes UTF-8."""
        pieces = self._unpacked()
        first = next(pieces, b"")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            texts = codecs.iterdecode(chain([first], pieces), "utf-16", errors="replace")
            yield from (text.encode() for text in texts)
        elif first:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from pieces

    def blocks(self) -> Iterator[bytes]:
        """Chunks of whole lines, each ending in `\\n` but perhaps the last. CRLF becomes `\\n`."""
        rest = b""
        ends_lines_with_cr = None
        for chunk in self.chunks():
            if ends_lines_with_cr is None:
                ends_lines_with_cr = b"\r" in chunk and b"\n" not in chunk
            data = chunk.replace(b"\r", b"\n") if ends_lines_with_cr else chunk
            cut = data.rfind(b"\n") + 1
            first_line_bytes = len(rest) + data.find(b"\n")
            # Copying costs as much as reading, so a block is copied only once.
            block, rest = (rest + memoryview(data)[:cut], data[cut:]) if cut else (b"", rest + data)
            if max(first_line_bytes, len(rest)) > MAX_LINE_BYTES:
                raise Refusal(
                    f"A line is over {MAX_LINE_BYTES // 1024**2} MiB long. Check that this is the right file."
                )
            if block:
                yield block.replace(b"\r\n", b"\n") if b"\r" in block else block
        if rest:
            yield rest.removesuffix(b"\r")

    def lines(self) -> Iterator[str]:
        """Lines without their ends; bad UTF-8 is replaced."""
        for block in self.blocks():
            yield from block.decode(errors="replace").removesuffix("\n").split("\n")

    def read_bytes(self) -> bytes:
        return b"".join(self.chunks())

    def document(self, fix: str) -> bytearray:
        """All of a file that cannot be parsed in pieces. `fix` is the advice for one that is too large."""
        content = bytearray()
        for chunk in self.chunks():
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                raise Refusal(f"It is over {MAX_REPLY_BYTES // 1024**3} GiB. {fix}")
        return content

    def head(self) -> str:
        """The start of the text, for recognising its kind."""
        text = next(self.chunks(), b"")[:HEAD_BYTES].decode(errors="replace")
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _unpacked(self) -> Iterator[bytes]:
        try:
            is_measured, position = False, 0
            with self.path.open("rb") as raw:
                for chunk in _unpack(raw):
                    yield chunk
                    is_dense = len(chunk) > _USUAL_RATIO * (raw.tell() - position)
                    if is_dense and len(chunk) == CHUNK_BYTES and not is_measured:
                        self._refuse_bomb()
                        is_measured = True
                    position = raw.tell()
        except PermissionError:
            raise Refusal("Permission denied. Run as a user who may read it.") from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            raise Refusal(f"It is damaged or cut short ({error}). Copy it again.") from None

    def _refuse_bomb(self) -> None:
        """Unpacking alone is many times quicker than parsing up to the limit, and holds nothing."""
        allowed = max(RATIO_APPLIES_FROM_BYTES, self.path.stat().st_size * MAX_DECOMPRESSION_RATIO)
        with self.path.open("rb") as raw:
            if any(size > allowed for size in accumulate(map(len, _unpack(raw)))):
                raise Refusal(
                    f"It unpacks to over {MAX_DECOMPRESSION_RATIO:,} times its size. "
                    "If that is right, unpack it first."
                )


def _unpack(raw: IO[bytes]) -> Iterator[bytes]:
    magic = raw.read(5)
    raw.seek(0)
    if magic.startswith(_ZSTD_MAGIC):
        yield from _unpack_zstd(raw)
        return
    opener = next((opener for start, opener in _UNPACKERS.items() if magic.startswith(start)), None)
    with closing(cast(IO[bytes], opener(raw)) if opener else raw) as stream:  # type: ignore[operator]
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk


def _unpack_zstd(raw: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, because the library's stream reader takes a cut-off file for a whole one."""
    frame, is_open, pending = zstandard.ZstdDecompressor().decompressobj(), False, bytearray()
    # Small reads bound what one call can unpack.
    while packed := raw.read(4096):
        while packed:
            pending += frame.decompress(packed)
            packed, is_open = frame.unused_data if frame.eof else b"", not frame.eof
            if frame.eof:
                frame = zstandard.ZstdDecompressor().decompressobj()
        while len(pending) >= CHUNK_BYTES:
            yield bytes(pending[:CHUNK_BYTES])
            del pending[:CHUNK_BYTES]
    if is_open:
        raise EOFError("the last frame has no end")
    if pending:
        yield bytes(pending)


def find_files(sources: Iterable[str], cleanup: ExitStack) -> list[InputFile]:
    """The files that paths, folders, patterns and `-` stand for. Pipes are copied, to be read twice."""
    found: dict[str, InputFile] = {}
    for source in sources:
        if source == "-":
            found["stdin"] = _copy_of(sys.stdin.buffer, "stdin", cleanup)
            continue
        try:
            found |= {file.name: file for file in _files_at(source, cleanup)}
        except OSError as error:
            raise Refusal(f"{source}: {error.strerror}. Check the path, and that you may read it.") from None
    return list(found.values())


def _files_at(source: str, cleanup: ExitStack) -> Iterator[InputFile]:
    matches = [source] if source and Path(source).exists() else sorted(iglob(source, recursive=True))  # noqa: PTH207
    if not matches:
        raise Refusal(f"{source}: no such file or folder. Check the path.")
    for path in map(Path, matches):
        if path.is_dir() or path.is_file():
            yield from _regular_files(path)
        else:
            with path.open("rb") as pipe:
                yield _copy_of(pipe, str(path), cleanup)


def _regular_files(path: Path) -> Iterator[InputFile]:
    for candidate in sorted(path.rglob("*")) if path.is_dir() else [path]:
        is_hidden = any(part.startswith(".") for part in candidate.relative_to(path).parts)
        # A closed folder is passed on, so that reading it is refused and not silently left out.
        is_input = candidate.is_file() or (candidate.is_dir() and not os.access(candidate, os.R_OK))
        # A ledger holds copies of log lines, and opening its working file would drop DuckDB's lock.
        if is_input and not is_hidden and not belongs_to_a_ledger(candidate.absolute()):
            # A name that is not UTF-8 cannot be stored as it is.
            yield InputFile(candidate, str(candidate.absolute()).encode(errors="replace").decode())


def _copy_of(stream: IO[bytes], name: str, cleanup: ExitStack) -> InputFile:
    from tempfile import NamedTemporaryFile

    copy = cleanup.enter_context(NamedTemporaryFile(prefix="gpuledger-"))  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.flush()
    return InputFile(Path(copy.name), name, is_regular=False)
