"""Replies of Prometheus' query API, decoded without a Python object for each sample."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

import msgspec
import numpy as np
import polars as pl
from msgspec import Raw, Struct

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.sources.metrics.compactor import Compactor
from gpuledger.ingest.sources.metrics.exposition import EARLIEST_SECONDS, LATEST_SECONDS
from gpuledger.ingest.sources.metrics.series import BadSeries, Labels
from gpuledger.models.errors import Refusal

BYTES_DECODED_AT_ONCE = 16 * 1024**2
_COMMAS_TO_LINES = bytes.maketrans(b",", b"\n")
_DOCUMENT_START = re.compile(rb'^[ \t]*(?:\[\s*)?\{\s*"', re.MULTILINE)
# What a reply that was copied from a terminal or a chat ends in.
_PROMPT = re.compile(rb'```|[^{}"]{0,200}[$#%>]')
_NEXT_DOCUMENT = re.compile(rb'(?<=\})\s*(?=\{\s*"status")')
_LABELS = msgspec.json.Decoder(dict[str, str])
UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Result(Struct, gc=False):
    metric: Raw
    values: Raw = Raw()
    value: Raw = Raw()


class Data(TypedDict):
    result: list[Result]


class Envelope(Struct, rename="camel"):
    status: str
    data: Raw = Raw()
    error_type: str = ""
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False

    def why_partial(self) -> str | None:
        return "; ".join(self.warnings or []) or ("isPartial is set" if self.is_partial else None)


@dataclass(frozen=True)
class Samples:
    spellings: list[bytes]
    frame: pl.DataFrame  # series, at, value, line


def labels_of(spelling: bytes) -> Labels:
    try:
        return _LABELS.decode(spelling)
    except UNDECODABLE:
        raise BadSeries("the labels are not an object of texts") from None


def read_saved_replies(file: InputFile, compactor: Compactor) -> None:
    """One reply, several in a row, or the `result` list of one."""
    content = file.document("Save shorter spans, one to a file.")
    start = _DOCUMENT_START.search(content)
    text = bytes(memoryview(content)[start.start() if start else 0 :]).strip()
    del content
    if (last_line := text.rfind(b"\n")) > 0 and _PROMPT.fullmatch(text, last_line + 1):
        text = text[:last_line]
    for document in _NEXT_DOCUMENT.split(text) if text.count(b'"status"') > 1 else [text]:
        try:
            for samples in map(samples_of, _in_groups(_saved_results(document))):
                compactor.landing.records_read += len(samples.frame)
                compactor.add(samples.spellings, labels_of, samples.frame)
        except UNDECODABLE as error:
            raise Refusal(f"It is not a whole reply of the query API ({error}). Save it again.") from None


def _in_groups(results: list[Result]) -> Iterator[list[Result]]:
    """Decoded samples take many times the room of their text."""
    first = size = 0
    for place, result in enumerate(results):
        if size > BYTES_DECODED_AT_ONCE:
            yield results[first:place]
            first, size = place, 0
        size += len(result.values)
    yield results[first:]


def _saved_results(document: bytes) -> list[Result]:
    if document.startswith(b"["):
        return msgspec.json.decode(document, type=list[Result])
    reply = msgspec.json.decode(document, type=Envelope)
    if reply.status != "success":
        raise Refusal(
            f"It holds an error and no samples: {(reply.error or reply.status)[:300]}. "
            "Correct the query and save it again."
        )
    if why := reply.why_partial():
        raise Refusal(f"The server marked this reply as partial ({why[:300]}). Save it again, whole.")
    return msgspec.json.decode(reply.data, type=Data)["result"]


def samples_of(results: list[Result]) -> Samples:
    """Raises one of UNDECODABLE."""
    lists = [bytes(each.values) or b"[" + bytes(each.value) + b"]" for each in results]
    counts = [text.count(b"[") - 1 for text in lists]
    numbers = _numbers_quickly(b",".join(lists), sum(counts)) if counts and min(counts) > 0 else None
    if numbers is None or not _are_times(numbers[:, 0]):
        pairs = [msgspec.json.decode(text, type=list[tuple[float, str | float | None]]) for text in lists]
        counts = [len(each) for each in pairs]
        numbers = np.array([(at, _number(value)) for each in pairs for at, value in each]).reshape(-1, 2)
        if not _are_times(numbers[:, 0]):
            raise msgspec.DecodeError("a timestamp is not in seconds since 1970")
    frame = pl.DataFrame(
        {
            "series": np.repeat(np.arange(len(results), dtype=np.uint32), counts),
            "at": np.rint(numbers[:, 0] * 1000).astype(np.int64),
            "value": numbers[:, 1],
        }
    )
    return Samples([bytes(each.metric) for each in results], frame.with_columns(line=pl.lit(None, pl.Int64)))


def _numbers_quickly(text: bytes, samples: int) -> "np.ndarray | None":
    """Without its punctuation, `[[1,"2"],[3,"4"]]` is one column of numbers. None if it is anything else."""
    column = text.translate(_COMMAS_TO_LINES, b'[]" \t\r\n')
    try:
        numbers = pl.read_csv(column, has_header=False, schema={"number": pl.Float64}, quote_char=None)[
            "number"
        ]
    except pl.exceptions.PolarsError:
        return None
    return numbers.to_numpy().reshape(-1, 2) if len(numbers) == 2 * samples else None


def _are_times(seconds: np.ndarray) -> bool:
    return bool(((seconds >= EARLIEST_SECONDS) & (seconds <= LATEST_SECONDS)).all())


def _number(value: str | float | None) -> float:
    if value is None or str(value).startswith("<<<"):
        return np.nan
    try:
        return float(value)
    except ValueError:
        raise msgspec.DecodeError("a sample's value is not a number") from None
