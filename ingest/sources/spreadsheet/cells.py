"""What a cell's text means. A ValueError gives the reason to reject its row."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any

from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.spreadsheet.layout import fold
from gpuledger.ingest.sources.spreadsheet.rows import Row
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet import hostlist
from gpuledger.models.limits import MAX_TABLE_ROWS
from gpuledger.models.text.times import AmbiguousDate, DateOrder, date_order_of, time_readings, zone_named

_BLANK = {"", "-", "--", "–", "—", "n/a", "#n/a", "na", "null", "none", "nan", "nat", "\\n"}
_FLAGS = dict.fromkeys(("yes", "y", "true", "t", "1", "x"), True) | dict.fromkeys(
    ("no", "n", "false", "f", "0"), False
)
_CLOCK_ONLY = re.compile(r"\d\d?:\d\d[^/]{0,24}")
_SHORT_YEAR = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d\d(?!\d)")
_SAYS_UTC = re.compile(r"(?<![a-z])(?:utc|gmt)(?![a-z]) ?(?:([+-])([01]?\d):?([0-5]\d)?)?", re.IGNORECASE)
_ZONE_NAME = re.compile(r"(?:Africa|America|Asia|Australia|Europe|Pacific|US)/[\w/-]+")
_ZONE_ABBREVIATION = re.compile(r"[(\[](?:[A-Z]{1,4}T|MSK)[)\]]")
_NUMBERED_NAME = re.compile(r"[a-z][^\d]*\d.*", re.IGNORECASE)
# `gpu01-gpu04`, `gpu01..04` and `gpu01,02` would each add a host that does not exist.
_SHORTHAND = re.compile(r"^([a-z][^\d,]*)\d+-\1\d+$|\d\.\.|^[a-z][^\d,]*\d+(?:, ?\d+)+$", re.IGNORECASE)


def text_of(row: Row, column: str) -> str | None:
    text = row.cells.get(column, "")
    return None if text.lower() in _BLANK else text


def flag_of(row: Row, column: str) -> bool | None:
    text = text_of(row, column)
    if text is not None and fold(text) not in _FLAGS:
        raise ValueError(f"{column}: {text[:40]!r} is neither yes nor no")
    return None if text is None else _FLAGS[fold(text)]


def number_in(text: str, what: str) -> float:
    """A comma is a decimal mark, unless it could as well separate thousands."""
    whole, _, fraction = text.partition(",")
    is_decimal_comma = len(fraction) != 3 or whole.lstrip("-") == "0"
    try:
        number = float(text.replace(",", ".") if is_decimal_comma else text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the {what} {text[:40]!r} is not a plain number like 0.25")
    return number


def hosts_of(row: Row, default: str | None) -> list[str]:
    text = text_of(row, "host") or default
    if not text:
        raise ValueError("the host is empty")
    text = unicodedata.normalize("NFKC", text).replace(";", ",").replace("\n", ",")
    if _SHORTHAND.search(text):
        raise ValueError(f"{text[:60]!r} seems to be several hosts; write them like gpu[01-04,07]")
    # Spaces separate `gpu01 gpu02`, but `rack 7` and `all nodes` are not two hosts each.
    words = [part.split() for part in text.split(",")]
    is_prose = any(len(each) > 1 and not all(map(_NUMBERED_NAME.fullmatch, each)) for each in words)
    hosts = [] if is_prose or text.startswith("#") else hostlist.expand(text)
    if not hosts or not all(fold(host) not in ("", "all", "unknown", "tbd") for host in hosts):
        raise ValueError(f"{text[:60]!r} is not a host name or a host list")
    return hosts


class Times:
    """Reads a table's times. The order of day and month is settled once, from all of them."""

    def __init__(self, rows: Sequence[Row], columns: Sequence[str], landing: Landing) -> None:
        self._landing = landing
        self._has_shown_short_year = False
        self._zone = cache(self._zone_under)
        self._order = _settle_order(rows, columns, landing.options.date_order)

    def read(
        self, row: Row, column: str, *date_columns: str, not_before: datetime | None = None
    ) -> datetime | None:
        """`column` holds a whole time, or a time of day whose date is in one of the `date_columns`.

        In the hour that comes twice it is the first pass, unless `not_before` leaves only the second.
        """
        text = text_of(row, column)
        date = next(filter(None, (text_of(row, each) for each in date_columns)), None)
        if text and _CLOCK_ONLY.fullmatch(text) and date:
            text = f"{date} {text}"
        elif not text and date_columns:
            text = text_of(row, date_columns[0])
            if text and column in row.cells:
                raise ValueError(f"{column}: there is a date but no time of day")
        if not text:
            return None
        headings = tuple(row.headings.get(each, "") for each in (column, *date_columns))
        try:
            moment, later = time_readings(text, lambda: self._zone(headings), self._order)
        except AmbiguousDate as error:
            raise Refusal(f"Line {row.line}: {error}. Pass --date-order dmy or --date-order mdy.") from None
        except ValueError as error:
            raise ValueError(f"{column}: {error}") from None
        if not_before and moment < not_before <= later:
            moment = later
        elif later > moment:
            self._landing.notice(
                "A time in the hour that the clocks passed twice was read as the first pass. "
                "For the second, write its offset, as in 02:30+01:00."
            )
        if not self._has_shown_short_year and _SHORT_YEAR.match(text):
            self._has_shown_short_year = True
            self._landing.notice(f"Years have two digits: {text!r} was read as {moment:%Y-%m-%d %H:%M} UTC.")
        return moment

    def _zone_under(self, headings: tuple[str, ...]) -> tzinfo:
        for heading in headings:
            if utc := _SAYS_UTC.search(heading):
                offset = timedelta(hours=int(utc[2] or 0), minutes=int(utc[3] or 0))
                return timezone(-offset if utc[1] == "-" else offset)
            if name := _ZONE_NAME.search(heading):
                return zone_named(name[0])
        zone = self._landing.zone()
        if short := _ZONE_ABBREVIATION.search(" ".join(headings)):
            self._landing.notice(
                f"A heading says {short[0]}, but abbreviations are ambiguous, so its times were read as "
                f"{zone}. Pass --tz if that is wrong."
            )
        return zone


def _settle_order(rows: Sequence[Row], columns: Sequence[str], given: DateOrder | None) -> DateOrder | None:
    try:
        return date_order_of((row.cells.get(column, "") for row in rows for column in columns), given)
    except AmbiguousDate as error:
        raise Refusal(
            f"Its dates cannot be read with certainty: {error}. Correct one or the other."
        ) from None


def facts_by_host(
    rows: Sequence[Row], landing: Landing, parse: Callable[[Row], dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """What `parse` makes of each row, once for each of its hosts. Rows that make no sense are rejected."""
    count = 0
    for row in rows:
        try:
            hosts = hosts_of(row, None if "host" in row.cells else landing.options.host)
            fact = {**parse(row), "cluster": text_of(row, "cluster"), "line": row.line}
        except ValueError as error:
            landing.reject(row.line, str(error), row.text)
            continue
        count += len(hosts)
        if count > MAX_TABLE_ROWS:
            raise Refusal(
                f"Its host lists come to over {MAX_TABLE_ROWS:,} rows. Split it into smaller files."
            )
        yield from ({**fact, "host": host} for host in hosts)
