"""Picks the few lines of a large log that matter, without looking at each one.

Those are the lines that may be events, and a survey of the others that shows which hosts logged and when.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import numpy as np
import polars as pl

from gpuledger.ingest.kernel.bodies import NEEDLES
from gpuledger.ingest.kernel.wrappers import HEADING, JSON_HOST, headings

# Past these, and before the last, only the start of each block is surveyed. That can only shorten coverage.
BLOCKS_SURVEYED_WHOLE = 3
SAMPLED_LINES_PER_BLOCK = 200
# Lines read again before the place where reading resumes, for the context that they give.
CONTEXT_LINES = 20_000
LINES_PER_BATCH = 100_000

_OLD_REPEAT = b"last message repeated"
_NEEDLES = (*NEEDLES, _OLD_REPEAT.decode(), '"MESSAGE":[', '"MESSAGE": [', "-- Boot ", "-- Reboot ", "ssh: ")
_MINUTE_STAMP = r"^(?:\S+: )?\[\S+ ?\d+ \d\d:\d\d\]"
_NEEDS_EVERY_LINE = f"(?m){HEADING}|{_MINUTE_STAMP}"
_SCHEMA = {"line": pl.Int64, "text": pl.String}


class Scan:
    def __init__(self, blocks: Iterable[bytes], resume_at_line: int = 0) -> None:
        self.lines = 0
        self.ends_unfinished = False
        self._blocks = blocks
        self._skip_to = resume_at_line - CONTEXT_LINES

    def batches(self) -> Iterator[pl.DataFrame]:
        """Frames of `line`, `text` and `heading`. A line can come twice, and out of order."""
        found: list[pl.DataFrame] = []
        samples: list[pl.DataFrame] = []
        has_headings, blocks_scanned = False, 0
        for block, following in pairwise(chain(self._blocks, [b""])):
            if self.lines == 0:
                has_headings = _text_of(block).str.contains(_NEEDS_EVERY_LINE).item()
            self.ends_unfinished = not block.endswith(b"\n")
            block += b"\n" * self.ends_unfinished
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            first, self.lines = self.lines + 1, self.lines + len(ends)
            if self.lines < self._skip_to and not has_headings:
                continue
            blocks_scanned += 1
            found.append(_candidates(block, ends, first))
            # The last block can be a few bytes, or one unfinished line.
            if has_headings or blocks_scanned <= BLOCKS_SURVEYED_WHOLE or len(following) < len(block) // 2:
                found.append(_survey(_numbered(block, first)))
            else:
                samples.append(_numbered(block[: ends[:SAMPLED_LINES_PER_BLOCK][-1] + 1], first))
            if not following or sum(map(len, found + samples)) > LINES_PER_BATCH:
                found += [_survey(pl.concat(samples))] if samples else []
                lines = pl.concat(
                    [pl.DataFrame(schema={**_SCHEMA, "heading": pl.String}), *found], how="diagonal"
                )
                yield lines.sort("line", "heading", nulls_last=True).filter(
                    pl.col("line").is_first_distinct()
                )
                found, samples = [], []


def _text_of(block: bytes) -> pl.Series:
    """The block as one string. Bad bytes become `?`, which keeps every offset."""
    try:
        return pl.Series([block]).cast(pl.String)
    except (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError):
        return pl.Series([block.decode(errors="surrogateescape").encode(errors="replace")]).cast(pl.String)


def _numbered(block: bytes, first: int) -> pl.DataFrame:
    texts = block.decode(errors="replace").split("\n")[:-1]
    return pl.DataFrame({"line": np.arange(first, first + len(texts)), "text": texts}, _SCHEMA)


def _candidates(block: bytes, ends: "np.typing.NDArray[np.intp]", first: int) -> pl.DataFrame:
    offsets = _text_of(block).str.find_many(list(_NEEDLES)).explode().drop_nulls().to_numpy()
    indexes = np.unique(np.searchsorted(ends, offsets))
    starts = np.where(indexes > 0, ends[indexes - 1] + 1, 0)
    lines = {}
    for index, start, end in zip(indexes.tolist(), starts.tolist(), ends[indexes].tolist(), strict=True):
        lines[index] = line = block[start:end]
        neighbour = None
        if line.startswith(b"-- ") and end + 1 < len(block):
            neighbour = end + 1
        elif _OLD_REPEAT in line:
            neighbour = _same_host_before(block, start, line)
        if neighbour is not None:
            other = int(np.searchsorted(ends, neighbour))
            lines[other] = block[block.rfind(b"\n", 0, neighbour) + 1 : ends[other]]
    texts = [line.decode(errors="replace") for line in lines.values()]
    return pl.DataFrame({"line": [first + index for index in lines], "text": texts}, _SCHEMA)


def _same_host_before(block: bytes, start: int, line: bytes) -> int | None:
    """A place in the line that "last message repeated" refers to."""
    host = re.search(rb":\d\d\S{0,20}( \S+ )(?:kernel: )?" + _OLD_REPEAT, line[:400])
    place = block.rfind(host[1] if host else b"\n", max(0, start - 1024**2), start)
    return place if place >= 0 else None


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
    return (
        lines.with_columns(stream=pl.struct(part.alias(str(n)) for n, part in enumerate(parts)).hash())
        .filter(
            stream.is_first_distinct()
            | stream.is_last_distinct()
            | turns_back
            | turns_back.shift(-1)
            | text.str.contains(_MINUTE_STAMP)
        )
        .select("line", "text", "heading")
    )
