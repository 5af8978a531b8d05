"""What collectors put around a log line: JSON records, Ansible results and headings that name hosts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.frames import nulls
from gpuledger.models.text.times import parse_time

_TEXT_KEYS = ("MESSAGE", "msg", "log", "message", "line")
_HOST_KEYS = ("_HOSTNAME", "hostname", "node", "node_name", "nodename", "host", "instance")
_TAG_KEYS = ("SYSLOG_IDENTIFIER", "syslog_identifier", "ident", "appname", "_COMM")
_TIME_KEYS = ("__REALTIME_TIMESTAMP", "date", "@timestamp", "timestamp", "time")
JSON_HOST = f'"(?:{"|".join(_HOST_KEYS)})": ?"([^"]*)'

_DASHES = r"^-{10,16}$"
_REPORT_HEADING = r"^(?:_{40,}| *(?:/var/log/\S+|journalctl -b \S+|dmesg):)$"
_ANSIBLE_HEADING = r"^([A-Za-z0-9_.-]+) \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE)"
HEADING = f"{_DASHES}|{_REPORT_HEADING}|{_ANSIBLE_HEADING}"
_ANSIBLE_ITEM = r"^(?:failed|ok|changed|fatal): \[([\w.-]+)[^\]]*\] (?:=> )?\(item=(.*?)\)(?: => \{.*)?$"
_MAY_BE_WRAPPED = r'[\x00\x1b]|\{\s*"|\(item='
_DOCUMENT = re.compile(r'\s*(?:\[\s*\{|\{\s*\n|\{\s*"dmesg"|\{[^\n]{0,200}"resultType")')
_RECORD: dict[str, type[pl.DataType]] = {
    "line": pl.Int64,
    "text": pl.String,
    "outer_host": pl.String,
    "outer_tag": pl.String,
    "shipped_us": pl.Int64,
    "outer_uptime": pl.Float64,
    "boot_id": pl.String,
}
_LATEST_US = 7_000_000_000 * 10**6


def headings(text: pl.Expr) -> pl.Expr:
    """The host list that a heading names, `""` for a heading that names none, and null for other lines."""
    is_dashes = text.str.contains(_DASHES)
    return pl.coalesce(
        pl.when(is_dashes.shift() & is_dashes.shift(-1)).then(
            text.str.extract(r"^([\w.,\[\]-]+)(?: \(\d+\))?$")
        ),
        text.str.extract(_ANSIBLE_HEADING),
        pl.when(text.str.contains(_REPORT_HEADING)).then(pl.lit("")),
    )


def is_document(head: str) -> bool:
    """Whether this is JSON that does not come one record to a line."""
    return bool(_DOCUMENT.match(head))


def document_as_lines(file: InputFile) -> Iterator[bytes]:
    """A Loki reply, `dmesg -J`, or pretty-printed records, as JSON Lines."""
    content = file.document("Export one record to a line instead.")
    text, place, records = content.decode(errors="replace"), 0, []
    decoder, more = json.JSONDecoder(strict=False), re.compile(r"\S")
    try:
        while start := more.search(text, place):
            value, place = decoder.raw_decode(text, start.start())
            records += [json.dumps(record) for record in _records_in(value)]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Refusal(f"It is not a whole JSON log ({error}). Export it again.") from None
    for first in range(0, len(records), 10_000):
        yield ("\n".join(records[first : first + 10_000]) + "\n").encode()


def _records_in(value: Any) -> list[Any]:
    match value:
        case {"dmesg": list(records)}:
            return records
        case {"data": {"resultType": "streams", "result": list(streams)}}:
            return [
                {"labels": stream["stream"], "timestamp": stamp, "line": line}
                for stream in streams
                for stamp, line, *_ in sorted(stream["values"], key=lambda entry: int(entry[0]))
            ]
    return value if isinstance(value, list) else [value]


def unwrapped(lines: pl.DataFrame) -> pl.DataFrame:
    """The lines with `text` taken out of its wrapper, and what the wrapper said in `outer_` columns."""
    if not lines["text"].str.contains(_MAY_BE_WRAPPED).any():
        absent = [name for name in _RECORD if name not in lines.columns]
        return lines.hstack([nulls(name, _RECORD[name], len(lines)) for name in absent])
    text = pl.col("text")
    lines = lines.with_columns(text.str.replace_all(r"\x00+|\x1b\[[0-9;]*[A-Za-z]", ""))
    is_json = text.str.contains(r'^\s*\{\s*"')
    records = [
        _opened(number, line) for number, line in lines.filter(is_json).select("line", "text").iter_rows()
    ]
    plain = lines.filter(~is_json).with_columns(
        outer_host=text.str.extract(_ANSIBLE_ITEM, 1), text=text.str.extract(_ANSIBLE_ITEM, 2).fill_null(text)
    )
    return pl.concat([plain, pl.DataFrame(records, _RECORD, orient="row")], how="diagonal")


def _opened(number: int, line: str) -> tuple[Any, ...]:
    try:
        record = _fields_of(line)
    except (ValueError, TypeError, RecursionError):
        return (number, line, None, "unreadable", None, None, None)
    text = _text_in(record)
    if text.startswith('{"'):
        # Loki and Fluent Bit can carry the journal's JSON as their text.
        with suppress(ValueError, TypeError, RecursionError):
            record |= (inner := _fields_of(text))
            text = _text_in(inner)
    uptime = _uptime_in(record)
    transport = record.get("_TRANSPORT") or record.get("transport")
    if transport == "kernel" or (uptime is not None and not transport):
        tag: str | None = "kernel"
    else:
        tag = _first_text(record, _TAG_KEYS)
        # Any program can call itself "kernel", but not choose its transport.
        tag = "program" if transport and tag in (None, "kernel") else tag
        tag = tag or ("kernel" if record.get("job") in ("kernel", "kmsg", "dmesg") else None)
    stamp = (
        None if "pri" in record and "msg" in record else next(filter(None, map(record.get, _TIME_KEYS)), None)
    )
    host, boot = _first_text(record, _HOST_KEYS), _first_text(record, ("_BOOT_ID",))
    return (number, text, host, tag, _microseconds(stamp), uptime, boot)


def _fields_of(line: str) -> dict[str, Any]:
    record = msgspec.json.decode(line, type=dict[str, Any])
    labels = record.get("labels")
    return {**labels, **record} if isinstance(labels, dict) else record


def _text_in(record: dict[str, Any]) -> str:
    value = next(filter(None, map(record.get, _TEXT_KEYS)), "")
    if isinstance(value, list):
        with suppress(ValueError, TypeError):
            return bytes(value).decode(errors="replace")
    return value if isinstance(value, str) else ""


def _first_text(record: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((value for value in map(record.get, keys) if value and isinstance(value, str)), None)


def _uptime_in(record: dict[str, Any]) -> float | None:
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        if "_SOURCE_MONOTONIC_TIMESTAMP" in record:
            return int(record["_SOURCE_MONOTONIC_TIMESTAMP"]) / 1e6
        if "sec" in record:
            return (int(record["sec"]) * 10**6 + int(record["usec"])) / 1e6
        if "pri" in record and "msg" in record:
            return float(record["time"])
    return None


def _microseconds(stamp: Any) -> int | None:
    """An epoch time in any unit, told by its digits, or a date with an offset."""
    text = str(stamp)
    if match := re.fullmatch(r"([0-9]{10}(?:[0-9]{3}){0,3})(?:\.([0-9]+))?", text):
        moment = int((match[1] + (match[2] or "")).ljust(16, "0")[:16])
        return moment if moment < _LATEST_US else None
    with suppress(ValueError):
        since = parse_time(text, _no_zone) - datetime.fromtimestamp(0, UTC)
        return (since.days * 86400 + since.seconds) * 10**6 + since.microseconds
    return None


def _no_zone() -> Any:
    raise ValueError
