"""The records of a Slurm table, as frames of text with a `line` column. Empty cells are null."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm.layout import Layout, delimited_header
from gpuledger.ingest.unfinished_lines import LOOKS_CUT, MAY_BE_CUT, is_shorter_form
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.frames import nulls
from gpuledger.models.limits import MAX_LINE_BYTES
from gpuledger.models.text.encodings import OF_COMMAND_OUTPUT

_SMALL_BLOCK_BYTES = 1024**2
_FIXED_WIDTH_ROWS = 50_000
# Irregular records wait for company, since their patterns are slow to compile.
_IRREGULAR_ROWS = 5_000
_PROMPT = re.compile(r"(?:\[[^\]]*\]|\S*@\S*|\S*)? ?[$#%>](?: .*)?|sacct(?:mgr)?: .*|```\w*")
_NO_VALUE = ("None", "None assigned", "Unknown", "(null)")
_TIMES = {"submit", "start", "end", "timestamp"}
_WHOLE_TIME = re.compile(r"\d:\d\d:\d\d|\d{10}")
_IDENTIFYING = {"jobid", "jobidraw", "cluster", "nodename"}
_MISFIT = "its fields do not fit the header"


def records(file: InputFile, layout: Layout, wanted: set[str], landing: Landing) -> Iterator[pl.DataFrame]:
    """Wanted columns that the file lacks are there too, all null."""
    reader = (_FixedWidth if layout.spans else _Delimited)(layout, wanted, landing)
    absent = sorted(wanted - set(layout.names))
    for frame in reader.frames(file):
        landing.records_read += len(frame)
        if len(frame):
            empty = nulls("", pl.String, len(frame))
            yield frame.hstack([empty.alias(name) for name in absent])


def _cell(text: pl.Expr, *, is_padded: bool = True) -> pl.Expr:
    text = text.str.strip_chars(" ") if is_padded else text
    return pl.when(text != "").then(text)


@cache
def _cells_at(positions: tuple[tuple[str, int], ...], is_padded: bool) -> list[pl.Expr]:
    return [_cell(pl.col(f"field_{index}"), is_padded=is_padded).alias(name) for name, index in positions]


class _Reader:
    def __init__(self, layout: Layout, wanted: set[str], landing: Landing) -> None:
        self.layout = layout
        self.landing = landing
        self.positions = {name: layout.names.index(name) for name in sorted(wanted) if layout.has(name)}
        self.anchor_at, pattern = layout.anchor or (0, "")
        self.anchor = re.compile(pattern)

    def frame_of(self, rows: list[tuple[int, list[str]]]) -> pl.DataFrame:
        columns = {
            name: [cells[index].strip(" ") or None for _, cells in rows]
            for name, index in self.positions.items()
        }
        lines = pl.Series("line", [line for line, _ in rows], pl.Int64)
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).with_columns(lines)

    def looks_cut(self, cells: list[str], above: str) -> bool:
        """Of a last line with no line end, given the last cell of the line above it."""
        name, cell = self.layout.names[-1], cells[-1].strip()
        if name not in self.positions:
            return False
        if name in _TIMES and cell not in _NO_VALUE:
            return not _WHOLE_TIME.search(cell) or is_shorter_form(cell, above)
        if name in (*_IDENTIFYING, "nodelist") and not cell:
            return self.layout.has("jobid") or bool(above.strip())
        if name in _IDENTIFYING or (name == "nodelist" and self.layout.has("timestamp")):
            return is_shorter_form(cell, above)
        is_keyword = len(cells) - 1 not in self.layout.free and cell not in ("", "None")
        return is_keyword and any(word.startswith(cell) and word != cell for word in _NO_VALUE)

    def reject_as_cut(self, line: int, text: str) -> None:
        self.landing.records_read += 1
        self.landing.reject(line, LOOKS_CUT, text)

    def reject(self, line: int, text: str) -> None:
        if text.strip(' \t\n"' + self.layout.delimiter) and not _PROMPT.fullmatch(text.strip()[:500]):
            self.landing.records_read += 1
            self.landing.reject(line, _MISFIT, text)


@dataclass
class _Pending:
    """The lines of a record that may not be whole yet."""

    first: int = 0
    lines: list[str] = field(default_factory=list)
    delimiters: int = 0
    size: int = 0


class _Delimited(_Reader):
    """Regular lines are split in bulk. The rest are joined into records and fitted to the columns' shapes."""

    def __init__(self, layout: Layout, wanted: set[str], landing: Landing) -> None:
        super().__init__(layout, wanted, landing)
        self.last = len(layout.names) - 1
        self.ends_in_text = self.last in layout.free
        self.is_anchor_first = layout.anchor is not None and self.anchor_at < min(layout.free, default=999)
        self.pending = _Pending()
        self.whole: list[tuple[int, str]] = []

    def frames(self, file: InputFile) -> Iterator[pl.DataFrame]:
        count, before, ready = 0, b"", list[pl.DataFrame]()
        for block in file.in_any_encoding(self.landing.notice, OF_COMMAND_OUTPUT).blocks():
            is_unfinished = not block.endswith(b"\n") and count >= self.layout.line
            if is_unfinished and self._drops(block, before, count + 1):
                break
            # A small file makes one frame, irregular rows and all, since each frame has a fixed cost.
            if len(before) > _SMALL_BLOCK_BYTES:
                yield pl.concat(ready)
                ready = []
            before = block
            texts = block.decode(errors="replace").removesuffix("\n").split("\n")
            skipped = min(len(texts), max(0, self.layout.line - count))
            lines = pl.Series("text", texts[skipped:], pl.String).to_frame()
            ready.append(self._sort_out(lines.with_row_index("line", count + skipped + 1), block))
            count += len(texts)
            if len(self.whole) >= _IRREGULAR_ROWS:
                ready += self._fit_whole()
        self._close()
        if ready := ready + self._fit_whole():
            yield pl.concat(ready)

    def _drops(self, last: bytes, before: bytes, number: int) -> bool:
        """Whether the last line, which has no line end, was rejected."""
        text = last.decode(errors="replace")
        if len(cells := self._split(text)) <= self.last:
            return False
        above = before[before.rfind(b"\n", 0, -1) + 1 :].decode(errors="replace")
        if self.looks_cut(cells, above.rpartition(self.layout.delimiter)[2]):
            self.reject_as_cut(number, text)
            return True
        self.landing.notice(MAY_BE_CUT)
        return False

    def _sort_out(self, lines: pl.DataFrame, block: bytes) -> pl.DataFrame:
        """The regular lines' cells. The others are taken one by one."""
        cells = lines["text"].str.split_exact(self.layout.delimiter, self.last + 1).struct.unnest()
        *_, last, surplus = cells.get_columns()
        is_regular = last.is_not_null() & surplus.is_null()
        is_regular &= cells.to_series(self.anchor_at).str.contains(self.anchor.pattern)
        if self.layout.is_quoted and b'"' in block:
            is_regular &= ~lines["text"].str.contains('"', literal=True)
        if self.ends_in_text:
            # The text of a line that looks whole may go on in the next.
            is_regular &= is_regular.shift(-1, fill_value=False)
        cells = cells.hstack([lines["line"].cast(pl.Int64)])
        if not is_regular.all():
            cells = cells.filter(is_regular)
            for number, text in lines.filter(~is_regular).iter_rows():
                self._take(number, text)
        edge = pl.escape_regex(self.layout.delimiter)
        is_padded = bool(lines["text"].str.contains(f"^ | $|{edge} | {edge}").any())
        return cells.select(*_cells_at(tuple(self.positions.items()), is_padded), "line")

    def _take(self, number: int, text: str) -> None:
        cells = text.split(self.layout.delimiter)
        is_anchored = len(cells) > self.anchor_at and bool(self.anchor.search(cells[self.anchor_at]))
        if not is_anchored and self._is_header(text, number):
            return
        if self.is_anchor_first:
            begins = is_anchored and len(cells) > 1
        else:
            begins = len(cells) > 1 and self.pending.delimiters >= self.last
        is_adjacent = number == self.pending.first + len(self.pending.lines)
        if begins or not is_adjacent or self.pending.size > MAX_LINE_BYTES or not self.pending.delimiters:
            self._close()
            self.pending.first = number
        self.pending.lines.append(text)
        self.pending.delimiters += len(cells) - 1
        self.pending.size += len(text) + 1
        has_tail = len(cells) > self.last - max(self.layout.free, default=0)
        if self.pending.delimiters >= self.last and has_tail and not self.ends_in_text:
            self._close()

    def _is_header(self, text: str, number: int) -> bool:
        header = delimited_header(text, number) if not any(digit in text for digit in "0123456789") else None
        if header is None or not (header.anchor and len(header.names) > 3):
            return False
        if (header.names, header.delimiter) != (self.layout.names, self.layout.delimiter):
            raise Refusal(f"Line {number} starts a table with other columns. Save each in a file of its own.")
        return True

    def _close(self) -> None:
        lines = self.pending.lines
        while len(lines) > 1 and self.layout.delimiter not in lines[-1] and _is_filler(lines[-1]):
            lines.pop()
        if self.pending.delimiters >= self.last:
            self.whole.append((self.pending.first, "\n".join(lines)))
        elif lines:
            self.reject(self.pending.first, "\n".join(lines))
        self.pending = _Pending()

    def _fit_whole(self) -> list[pl.DataFrame]:
        exact, crowded = [], []
        for number, text in self.whole:
            cells = self._split(text)
            if len(cells) > self.last + 1:
                crowded.append((number, text))
            elif len(cells) > self.last and self._is_sound(cells):
                exact.append((number, cells))
            else:
                self.reject(number, text)
        self.whole = []
        return [
            *([self.frame_of(exact)] if exact else []),
            *([self._fit_by_shape(crowded)] if crowded else []),
        ]

    def _is_sound(self, cells: list[str]) -> bool:
        broken = {index for index, cell in enumerate(cells) if "\n" in cell}
        return broken <= set(self.layout.free) and bool(self.anchor.search(cells[self.anchor_at]))

    def _split(self, text: str) -> list[str]:
        if self.layout.is_quoted and '"' in text and len(self.layout.delimiter) == 1:
            try:
                cells = next(csv.reader([text], delimiter=self.layout.delimiter, strict=True))
            except (csv.Error, ValueError):
                cells = []
            if len(cells) == self.last + 1:
                return cells
        return text.split(self.layout.delimiter)

    def _fit_by_shape(self, rows: list[tuple[int, str]]) -> pl.DataFrame:
        """A cell that depends on which text holds the surplus delimiters is left unknown."""
        frame = pl.DataFrame(rows, {"line": pl.Int64, "text": pl.String}, orient="row")
        patterns = [self.layout.record_pattern(set(self.positions), is_greedy=way) for way in (True, False)]
        fits = frame["text"].str.contains(patterns[0])
        for number, text in frame.filter(~fits).iter_rows():
            self.reject(number, text)
        frame = frame.filter(fits)
        one, other = (frame["text"].str.extract_groups(each).struct.unnest() for each in patterns)
        agreed = (
            _cell(pl.when(one[name] == other[name]).then(one[name])).alias(name) for name in self.positions
        )
        return frame.select(*agreed, "line")


def _is_filler(line: str) -> bool:
    return not line.strip() or bool(_PROMPT.fullmatch(line[:500]))


class _FixedWidth(_Reader):
    """Slurm pads by bytes, and cuts what is too long, marking it with `+`."""

    def frames(self, file: InputFile) -> Iterator[pl.DataFrame]:
        rows: list[tuple[int, list[str]]] = []
        for number, record in self._joined(self._without_cut_line(file.blocks())):
            cells = self._cells(record)
            text = record.decode(errors="replace")
            if cells:
                rows.append((number, cells))
            elif text.strip("- ") and "".join(self.layout.names[:2]) not in re.sub(r"\s", "", text.lower()):
                self.reject(number, text)
            if len(rows) >= _FIXED_WIDTH_ROWS:
                yield self.frame_of(rows)
                rows = []
        yield self.frame_of(rows)

    def _without_cut_line(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Slurm pads every line to the full width, though an editor may have stripped that."""
        count, above = 0, b""
        start, end = self.layout.spans[-1]
        for block in blocks:
            cells = None if block.endswith(b"\n") or len(block) >= end else self._cells(block)
            if cells and count >= self.layout.line:
                is_short = len(block) <= start < len(above.rstrip())
                if is_short or self.looks_cut(cells, above[start:].decode(errors="replace")):
                    self.reject_as_cut(count + 1, block.decode(errors="replace"))
                    return
                self.landing.notice(MAY_BE_CUT)
            count, above = count + block.count(b"\n"), block[block.rfind(b"\n", 0, -1) + 1 :]
            yield block

    def _joined(self, blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """A line break inside a cell leaves two lines that together are one line wide."""
        width = self.layout.spans[-1][1]
        first, pending = 0, b""
        lines = (line for block in blocks for line in block.removesuffix(b"\n").split(b"\n"))
        for number, line in enumerate(lines, 1):
            if number <= self.layout.line:
                continue
            if pending and line and len(pending) + len(line.rstrip()) < width and not self._cells(line):
                joined = pending + b"\n" + line
                if self._cells(joined) or not self._cells(pending):
                    pending = joined
                    continue
            yield first, pending
            first, pending = number, line
        yield first, pending

    def _cells(self, record: bytes) -> list[str] | None:
        spans = self.layout.spans
        text = record.decode(errors="replace")
        # Bytes, as Slurm wrote it; else characters, as an editor may have realigned it.
        for line, encoding in ((record.decode("latin-1"), "latin-1"), (text, "utf-8")):
            if not line[spans[-1][1] :].strip() and all(line[end : end + 1] in ("", " ") for _, end in spans):
                cells = [line[start:end] for start, end in spans]
                if not record.isascii():
                    cells = [cell.encode(encoding).decode(errors="replace") for cell in cells]
                return cells if self.anchor.search(cells[self.anchor_at]) else None
        return None
