"""Cuts a log of any size down to the lines worth reading, for each attempt that wrote to it."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.sources.job_logs.checkpoints import SAVE_LINES, Save, Saves
from gpuledger.ingest.sources.job_logs.hosts import PLACEMENT
from gpuledger.ingest.sources.job_logs.lines import COLOUR_CODE, Line
from gpuledger.ingest.sources.job_logs.progress import MARKS_OF_A_RUN, PROGRESS, Progress
from gpuledger.ingest.sources.job_logs.tracebacks import CAUSING, HANDLING, IGNORING
from gpuledger.models.limits import MAX_LINE_BYTES
from gpuledger.models.rules.job_signatures import Signature, Signatures

LINES_PER_SIGNATURE = 10
LINES_BEFORE_AN_ERROR = 6
LINES_BEFORE_THE_LIMIT = 300
MOST_ATTEMPTS = 500
_FIRST_PROGRESS_LINES = 200
_LAST_PROGRESS_LINES = 3_000
_SHOWS_PROGRESS = pl.col("text").str.contains(f"(?i){PROGRESS}")
_CHARACTERS_OF_CONTEXT = 1_000
# Up to this much text, Python is done before Polars has compiled a pattern.
_FEW_BYTES = 4_000
_STORM = 200
_SMALL_BLOCK_BYTES = 256 * 1024
_ONLY_LETTERS = bytes(byte if bytes([byte]).isalpha() else ord(" ") for byte in range(256)).lower()
# A frame of a traceback has its file, its source, and a line of carets.
_FRAME_LINES = 3

_ATTEMPT_END = r"JOB \S+ ON \S+ CANCELLED AT (\S+) DUE TO (?:NODE FAILURE|PREEMPTION|JOB REQUEUE)"


def _landmark(pattern: str) -> Signature:
    return Signature("landmark", "none", 90, "", pattern)


_END = _landmark(_ATTEMPT_END)
_FRAME = _landmark(r'File "')
_EXCEPTION = _landmark(r"(?:Error|Exception)(?:: |\s*$|\()")
_HEADING = _landmark(f"{HANDLING}|{CAUSING}|{IGNORING}")
_PLACEMENT = _landmark(PLACEMENT)
_RESUMING = _landmark(r"(?i:resum(?:ing|ed) (?:training )?from)")
# A traceback's last line, whatever its class is called.
_UNINDENTED_NAME = r"(?:^|[\]):] ?)[A-Za-z_][A-Za-z0-9_.]*(?:: |\s*$)"
_KIND_OF_EXCEPTION = r"[A-Za-z]*(?:Error|Exception)(?:: [^0-9]{0,30})?"
_ROOM = {_EXCEPTION: 60, _FRAME: 30, _HEADING: 60, _PLACEMENT: 1_000, _RESUMING: 1}


@dataclass(frozen=True)
class Excerpt:
    lines: list[Line]
    # The position after the attempt's last line.
    end: int
    progress: Progress = field(default_factory=Progress)
    # Slurm's time of the requeue, preemption or node failure that ended the attempt.
    ended_at: str | None = None
    # The position at which a run that had got going was last resumed.
    resumed_at: int = 0
    start: int = 0
    saves: Sequence[Save] = ()


def excerpt_of(message: str) -> Excerpt:
    """All of a short text."""
    texts = re.sub(COLOUR_CODE, "", message).splitlines()
    return Excerpt([Line(index, index + 1, text) for index, text in enumerate(texts)], len(texts))


class Scanner:
    """One pass finds the anchors of all signatures, so its time hardly depends on their number."""

    def __init__(self, signatures: Signatures) -> None:
        self._sought, self._anchors, self._owners = _index(signatures)
        self.lines_read = 0

    def excerpts(self, file: InputFile) -> Iterator[Excerpt]:
        attempt, ends = _Attempt(), [""]
        for lines, start in self._frames(file):
            hits = self._hits(lines, max(0, start - _FRAME_LINES))
            for index, stamp in _attempt_ends(lines, hits.pop(_END, None)):
                if index >= start and stamp != ends[-1] and len(ends) < MOST_ATTEMPTS:
                    # A requeued job can append to its log.
                    attempt.take(lines, hits, start, index + 1)
                    yield attempt.excerpt(stamp)
                    attempt, start = _Attempt(lines["position"][index] + 1), index + 1
                    ends.append(stamp)
            attempt.take(lines, hits, start, len(lines))
        yield attempt.excerpt(None)

    def _frames(self, file: InputFile) -> Iterator[tuple[pl.DataFrame, int]]:
        """Each block's lines after the last few of the block before, and how many those are."""
        before, position = pl.DataFrame(), 0
        for block in _blocks(file):
            lines = _split(block, self.lines_read + 1)
            self.lines_read = lines["number"][-1] - block.endswith(b"\r")
            anchors = (
                self._anchors_for(lines["text"]) if len(block) < _SMALL_BLOCK_BYTES else list(self._anchors)
            )
            lines = lines.with_row_index("position", position).with_columns(
                anchors=pl.col("text").str.extract_many(
                    anchors, ascii_case_insensitive=True, overlapping=True
                )
            )
            position += len(lines)
            lines = pl.concat([before, lines]) if len(before) else lines
            yield lines, len(before)
            before = lines.tail(LINES_BEFORE_THE_LIMIT)

    def _anchors_for(self, texts: pl.Series) -> list[str]:
        """Those whose longest word is there. Setting up a search for all would outlast a small log."""
        words = b" ".join(set(_words(texts.str.join(" ").item())))
        return [anchor for anchor, word in self._anchors.items() if word in words] or [*_FRAME.anchors]

    def _hits(self, lines: pl.DataFrame, start: int) -> dict[Signature, pl.Series]:
        """For each signature, the indexes of the lines from `start` on that hold one of its anchors."""
        found = lines.select("anchors").with_row_index().slice(start).filter(pl.col("anchors").list.len() > 0)
        if found.is_empty():
            return {}
        pairs = (
            found.explode("anchors")
            .with_columns(pl.col("anchors").str.to_lowercase())
            .join(self._owners, on="anchors")
        )
        groups = pairs.group_by("owner").agg(pl.col("index").unique().sort()).sort("owner")
        return {self._sought[owner]: indexes for owner, indexes in zip(*groups.get_columns(), strict=True)}


@cache
def _index(signatures: Signatures) -> tuple[list[Signature], dict[str, bytes], pl.DataFrame]:
    """What is sought, each anchor with its longest word, and who owns each anchor."""
    sought = [*signatures.all, _END, *_ROOM, *SAVE_LINES]
    pairs = [(anchor, owner) for owner, each in enumerate(sought) for anchor in each.anchors]
    owners = pl.DataFrame(pairs, {"anchors": pl.String, "owner": pl.UInt32}, orient="row")
    return sought, {anchor: max(_words(anchor), key=len, default=b"") for anchor, _ in sorted(pairs)}, owners


def _words(text: str) -> list[bytes]:
    return text.encode().translate(_ONLY_LETTERS).split()


class _Attempt:
    """Keeps the first and last few lines of each signature, each with those just before it."""

    def __init__(self, first_position: int = 0) -> None:
        self._first_position = self._end = first_position
        self._first: dict[Signature, list[list[Line]]] = defaultdict(list)
        self._last: dict[Signature, list[list[Line]]] = defaultdict(list)
        self._first_progress: list[tuple[int, str]] = []
        self._last_progress: deque[tuple[int, str]] = deque(maxlen=_LAST_PROGRESS_LINES)
        self._saves = Saves()

    def take(self, lines: pl.DataFrame, hits: dict[Signature, pl.Series], start: int, end: int) -> None:
        picks: dict[Signature, list[range]] = {}
        self._saves.take(lines, hits, start, end)
        for signature, indexes in hits.items():
            if signature in SAVE_LINES:
                continue
            room = _ROOM.get(signature, LINES_PER_SIGNATURE)
            if signature is _FRAME:
                indexes = pl.concat([indexes + 1 + step for step in range(_FRAME_LINES)]).unique().sort()
            first, last = indexes.search_sorted(start), indexes.search_sorted(end)
            found = _matching(signature, lines, indexes[first:last])
            head = found[: room - len(self._first[signature])]
            context = _lines_before(signature)
            picks[signature] = [
                range(max(0, index - context), index + 1) for index in head + found[len(head) :][-room:]
            ]
        taken = _lines_at(lines, [span for spans in picks.values() for span in spans])
        for signature, spans in picks.items():
            room = _ROOM.get(signature, LINES_PER_SIGNATURE)
            groups = [[taken[index] for index in span] for span in spans]
            spare = room - len(self._first[signature])
            self._first[signature] += groups[:spare]
            self._last[signature] = (self._last[signature] + groups[spare:])[-room:]
        self._take_progress(lines[start:end])
        self._end += end - start

    def excerpt(self, ended_at: str | None) -> Excerpt:
        groups = chain(*self._first.values(), *self._last.values())
        # A line that is context in one block's groups may be whole in another's.
        lines = sorted(chain(*groups), key=lambda line: (line.position, len(line.text)))
        kept = {line.position: line for line in lines if line.position >= self._first_position}
        progress = Progress(self._first_progress, self._last_progress)
        resumes = [group[0].position for group in self._first[_RESUMING] + self._last[_RESUMING]]
        resumed_at = max(
            (each for each in resumes if progress.between(-1, each) >= MARKS_OF_A_RUN), default=0
        )
        return Excerpt(
            list(kept.values()),
            self._end,
            progress,
            ended_at,
            resumed_at,
            self._first_position,
            self._saves.found,
        )

    def _take_progress(self, lines: pl.DataFrame) -> None:
        lines = lines.select("position", "text")
        found = lines.tail(_LAST_PROGRESS_LINES).filter(_SHOWS_PROGRESS)
        room = _FIRST_PROGRESS_LINES - len(self._first_progress)
        if len(lines) > _LAST_PROGRESS_LINES and (room or len(found) < _LAST_PROGRESS_LINES / 2):
            found = pl.concat([lines[:-_LAST_PROGRESS_LINES].filter(_SHOWS_PROGRESS), found])
        for kept, rows in (
            (self._first_progress, found.head(room)),
            (self._last_progress, found.tail(_LAST_PROGRESS_LINES)),
        ):
            kept.extend((position, text[:_CHARACTERS_OF_CONTEXT]) for position, text in rows.rows())


def _lines_before(signature: Signature) -> int:
    if signature in (_PLACEMENT, _HEADING, _RESUMING):
        return 0
    return LINES_BEFORE_THE_LIMIT if signature.kind == "time_limit" else LINES_BEFORE_AN_ERROR


def _matching(signature: Signature, lines: pl.DataFrame, indexes: pl.Series) -> list[int]:
    """Those of the indexes whose lines match. Of a storm, only those near its ends."""
    texts = lines["text"].gather(indexes)
    if signature is _FRAME:
        return indexes.filter(texts.str.contains(_UNINDENTED_NAME)).to_list()
    if texts.str.len_bytes().sum() <= _FEW_BYTES:
        return [index for index, text in zip(indexes, texts, strict=True) if signature.search(text)]
    text, candidates = pl.col("text"), pl.DataFrame({"index": indexes, "text": texts})
    matches = text.str.contains(signature.polars_pattern)
    if signature not in _ROOM and len(candidates) > 2 * _STORM:
        ends = [part.filter(matches)["index"] for part in (candidates.head(_STORM), candidates.tail(_STORM))]
        if min(map(len, ends)) >= LINES_PER_SIGNATURE:
            return pl.concat(ends).to_list()
    found = candidates.filter(matches)
    if signature is _EXCEPTION and len(found) > _ROOM[signature]:
        # The one rank that failed must not drown among those that lost it.
        wording = text.str.extract(_KIND_OF_EXCEPTION, 0)
        found = found.filter(wording.is_first_distinct() | wording.is_last_distinct())
    return found["index"].to_list()


def _attempt_ends(lines: pl.DataFrame, indexes: pl.Series | None) -> list[tuple[int, str]]:
    if indexes is None:
        return []
    stamps = lines["text"].gather(indexes).str.extract(_ATTEMPT_END)
    return [(index, stamp) for index, stamp in zip(indexes, stamps, strict=True) if stamp]


def _lines_at(lines: pl.DataFrame, spans: list[range]) -> dict[int, Line]:
    """The last line of each span is whole."""
    indexes, whole = sorted(set().union(*spans)), {span[-1] for span in spans}
    if not indexes:
        return {}
    rows = lines[indexes].select("position", "number", "text", pl.col("anchors").list.unique()).rows()
    return {
        index: Line(position, number, text, tuple(map(str.lower, anchors)))
        if index in whole or len(text) <= _CHARACTERS_OF_CONTEXT
        else Line(position, number, text[:_CHARACTERS_OF_CONTEXT], ())
        for index, (position, number, text, anchors) in zip(indexes, rows, strict=True)
    }


def _split(block: bytes, first_number: int) -> pl.DataFrame:
    """Lines, and the pieces between their carriage returns, without colour codes."""
    block = block.replace(b"\0", b"")
    try:
        whole = pl.Series("text", [block]).cast(pl.String)
    except pl.exceptions.PolarsError:
        whole = pl.Series("text", [block.decode(errors="replace")])
    # Each test is much quicker than the step that it saves.
    if b"\xa0" in block:
        whole = whole.str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)
    if b"\x1b" in block:
        whole = whole.str.replace_all(COLOUR_CODE, "")
    texts = whole.str.split("\n").explode()
    lines = (texts[:-1] if block.endswith(b"\n") else texts).to_frame().with_row_index("number", first_number)
    if b"\r" in block:
        lines = lines.with_columns(pl.col("text").str.split("\r")).explode("text")
        # Where CRLF ends the lines, an empty piece follows each.
        lines = lines.filter(
            (pl.col("text") != "") | (pl.col("number") != pl.col("number").shift(fill_value=0))
        )
    return lines


def _blocks(file: InputFile) -> Iterator[bytes]:
    """Unlike `file.blocks`, this also cuts at a carriage return: a progress bar is one endless line."""
    rest = b""
    for chunk in file.chunks():
        data = rest + chunk
        cut = (
            data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1 or (len(data) if len(data) > MAX_LINE_BYTES else 0)
        )
        if cut:
            yield data[:cut]
        rest = data[cut:]
    if rest:
        yield rest
