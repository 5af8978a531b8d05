"""Picks the few lines of a large log that matter, without looking at each one.

Those are the lines that may be events, and a survey of the others that shows which hosts logged and when.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import polars as pl
import pyarrow as pa

from gpuledger.ingest.sources.kernel.bodies import NEEDLES
from gpuledger.ingest.sources.kernel.wrappers import HEADING, JSON_HOST, headings

# Past these, and before the last, only the start of each block is surveyed. That can only shorten coverage.
BLOCKS_SURVEYED_WHOLE = 2
# Blocks are searched in pieces of about this size, and only a piece with a hit is split into lines.
PIECE_BYTES = 4096
BYTES_PER_BATCH = 16 * 1024**2
# Lines read again before the place where reading resumes, for the context that they give.
CONTEXT_LINES = 20_000
REPEAT_LOOKBACK_LINES = 5_000

_OLD_REPEAT = "last message repeated"
_NEEDS_NEIGHBOUR = f"{_OLD_REPEAT}|-- Boot |-- Reboot "
_MAY_MATTER = "|".join([*map(pl.escape_regex, NEEDLES), _NEEDS_NEIGHBOUR, r'"MESSAGE": ?\[', "ssh: "])
_MINUTE_STAMP = r"^(?:\S+: )?\[\S+ ?\d+ \d\d:\d\d\]"
_NEEDS_EVERY_LINE = f"(?m){HEADING}|{_MINUTE_STAMP}"

# Whole lines, with the number of the first.
Piece = tuple[int, str]


class Scan:
    def __init__(self, blocks: Iterable[bytes], resume_at_line: int = 0, lines_before: int = 0) -> None:
        self.lines = self._lines_before = lines_before
        self.has_headings = False
        self.ends_unfinished = False
        self._blocks = blocks
        self._skip_to = resume_at_line - CONTEXT_LINES

    def batches(self) -> Iterator[pl.DataFrame]:
        """Frames of `line`, `text` and `heading`."""
        hits: list[Piece] = []
        neighbours: list[Piece] = []
        surveyed: list[Piece] = []
        blocks_scanned, bytes_held = 0, 0
        for block, following in pairwise(chain(self._blocks, [b""])):
            if self.lines == self._lines_before:
                self.has_headings = pl.Series([_decoded(block)]).str.contains(_NEEDS_EVERY_LINE).item()
            self.ends_unfinished = not block.endswith(b"\n")
            block += b"\n" * self.ends_unfinished
            # Text copied from a ticket or a chat has no-break spaces.
            block = block.replace(b"\xc2\xa0", b" ") if b"\xa0" in block else block
            first = self.lines + 1
            if first < self._skip_to and not self.has_headings:
                last = self.lines + _lines_in(block, 0, len(block))
                if last < self._skip_to:
                    self.lines = last
                    continue
            found = self._search(block)
            blocks_scanned += 1
            hits += found
            if pl.Series([text for _, text in found], dtype=pl.String).str.contains(_NEEDS_NEIGHBOUR).any():
                neighbours += _neighbours(block, first)
            # The last block can be a few bytes, or one unfinished line.
            is_whole = (
                self.has_headings
                or blocks_scanned <= BLOCKS_SURVEYED_WHOLE
                or len(following) < len(block) // 8
            )
            surveyed.append(
                (first, _decoded(block if is_whole else block[: _piece_end(block, 3 * PIECE_BYTES)]))
            )
            bytes_held += sum(len(text) for _, text in (*found, surveyed[-1]))
            if not following or bytes_held > BYTES_PER_BATCH:
                candidates = _split(hits).filter(pl.col("text").str.contains(_MAY_MATTER))
                lines = pl.concat([_survey(_split(surveyed)), candidates, _split(neighbours)], how="diagonal")
                yield lines.filter(pl.col("line").is_first_distinct())
                hits, neighbours, surveyed, bytes_held = [], [], [], 0

    def _search(self, block: bytes) -> list[Piece]:
        """The pieces that hold a needle. Counts the block's lines on the way."""
        cuts = [0]
        while cuts[-1] < len(block):
            cuts.append(_piece_end(block, cuts[-1]))
        try:
            texts = _as_texts(block, cuts)
        except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
            # Needles are ASCII, so bad UTF-8 can be searched without its high bits.
            texts = _as_texts((np.frombuffer(block, np.uint8) & 0x7F).tobytes(), cuts)
        found, counted_to = [], 0
        for index in np.flatnonzero(texts.str.contains(_MAY_MATTER).to_numpy()).tolist():
            self.lines += _lines_in(block, counted_to, cuts[index])
            counted_to = cuts[index]
            found.append((self.lines + 1, _decoded(block[counted_to : cuts[index + 1]])))
        self.lines += _lines_in(block, counted_to, len(block))
        return found


def _piece_end(block: bytes, start: int) -> int:
    return block.find(b"\n", start + PIECE_BYTES) + 1 or len(block)


def _as_texts(block: bytes, cuts: list[int]) -> pl.Series:
    buffers = [None, pa.py_buffer(np.array(cuts, np.int64)), pa.py_buffer(block)]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(cuts) - 1, buffers)).cast(pl.String)


def _lines_in(block: bytes, start: int, end: int) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8, end - start, start) == ord("\n")))


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace").removesuffix("\n")


def _split(pieces: list[Piece]) -> pl.DataFrame:
    frame = pl.DataFrame(pieces, {"line": pl.Int64, "text": pl.String}, orient="row")
    frame = frame.with_columns(pl.col("text").str.split("\n"))
    numbers = pl.int_ranges("line", pl.col("line") + pl.col("text").list.len())
    return frame.with_columns(line=numbers).explode("line", "text")


def _neighbours(block: bytes, first: int) -> Iterator[Piece]:
    """The line after a boot separator, and the same host's line before "last message repeated"."""
    lines = _decoded(block).split("\n")
    for index, line in enumerate(lines):
        if line.startswith("-- ") and index + 1 < len(lines):
            yield first + index + 1, lines[index + 1]
        elif _OLD_REPEAT in line:
            host = re.search(rf":\d\d\S{{0,20}}( \S+ )(?:kernel: )?{_OLD_REPEAT}", line[:400])
            earlier = (
                other
                for other in range(index)[:-REPEAT_LOOKBACK_LINES:-1]
                if not host or host[1] in lines[other]
            )
            if (other := next(earlier, None)) is not None:
                yield first + other, lines[other]


def _survey(lines: pl.DataFrame) -> pl.DataFrame:
    """Each host's first and last line of a month, the lines where its clock turns back, and headings."""
    text, stream = pl.col("text").str.head(200), pl.col("stream")
    lines = lines.with_columns(heading=headings(pl.col("text")), clock=text.str.extract(r"\d\d:\d\d:\d", 0))
    parts = (
        pl.col("heading").is_not_null().cum_sum(),
        text.str.extract(r"^(?:[^\s\d\[<{]\S*|[\d.]+:|\d+[月월]) ", 0),
        text.str.extract(r":\d\d:\d\d\S* (?:[A-Z]{2,5} |[+-]\d+ )?([\w.-]+) "),
        text.str.extract(r"^[\[<]? *\d", 0).is_null(),
        text.str.extract(r" kernel|\[ *\+", 0),
        pl.col("text").str.extract(JSON_HOST),
        pl.col("text").str.extract(r'"_BOOT_ID": ?"(\w+)'),
    )
    turns_back = (pl.col("clock") < pl.col("clock").shift()).fill_null(False)
    position = pl.int_range(pl.len())
    return (
        lines.with_columns(stream=pl.struct(part.alias(str(n)) for n, part in enumerate(parts)).hash())
        .filter(
            stream.is_first_distinct()
            | stream.is_last_distinct()
            # These tell whether the log's first or last line is a stray.
            | (position == 1)
            | (position + 2 == pl.len())
            | turns_back
            | turns_back.shift(-1)
            | text.str.contains(_MINUTE_STAMP)
        )
        .select("line", "text", "heading")
    )
