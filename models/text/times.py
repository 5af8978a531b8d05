"""Dates and times as people and programs write them."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gpuledger.models.errors import Refusal

DateOrder = Literal["dmy", "mdy"]
# Called only for a time with no offset, so that the caller can say which zone it assumed.
ZoneSource = Callable[[], tzinfo]

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_CLOCK = re.compile(
    r"(?:^|[t _-]|, | at )(?P<h>\d{1,2}):(?P<m>\d\d)(?::(?P<s>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<oh>\d\d?):?(?P<om>\d\d)?)?(?= |$)"
)
_YEAR_LAST = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_DATE_FORMS = (
    re.compile(r"(?P<y>\d{4})[/.年-](?P<m>\d\d?)[/.月-](?P<d>\d\d?)日?"),
    re.compile(r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[ /-]?(?P<m>[a-z]{3,9})\.?,?[ /-]?(?P<y>\d{4}|\d\d)"),
    re.compile(r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?)(?:st|nd|rd|th)?,? (?P<y>\d{4})"),
)
_EPOCH = re.compile(r"(\d{9,10}|\d{13})(\.\d+)?")
_COMPACT = re.compile(r"(\d{8})(\d{4}|\d{6})")
_SPREADSHEET_SERIAL = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")


class AmbiguousDate(ValueError):
    """The day and the month could be either way round."""


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if name.upper() in ("UTC", "Z") else name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refusal(f"{name!r} is not a time zone. Use a name such as UTC or Europe/Berlin.") from None


def parse_time(text: str, zone: ZoneSource, order: DateOrder | None = None) -> datetime:
    """One time, in UTC. A local time that the clocks passed twice is the first. Raises ValueError."""
    return time_readings(text, zone, order)[0]


def time_readings(text: str, zone: ZoneSource, order: DateOrder | None = None) -> tuple[datetime, datetime]:
    """The earliest and the latest moment that a time can mean. They differ in the hour that comes twice."""
    cleaned = " ".join(text.split())
    try:
        moment = _parse(cleaned, order)
        if not 1970 <= moment.year <= 2200:
            raise ValueError
        if moment.tzinfo:
            return (first := moment.astimezone(UTC)), first
        first = (local := moment.replace(tzinfo=zone())).astimezone(UTC)
        return first, max(first, local.replace(fold=1).astimezone(UTC))
    except AmbiguousDate:
        raise
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:60]!r} is not a date and time like 2026-03-01T14:30:00Z") from None


def date_order_of(texts: Iterable[str], given: DateOrder | None = None) -> DateOrder | None:
    """The order that a file's own dates prove: 25/03/2026 can only be day first."""
    proofs: dict[DateOrder, str] = {given: f"--date-order {given}"} if given else {}
    for text in texts:
        match = _YEAR_LAST.match(_WEEKDAY.sub("", text.strip().lower()))
        if match and (order := _proven_order(match)):
            proofs.setdefault(order, repr(match[0]))
    if len(proofs) > 1:
        raise AmbiguousDate(f"{proofs['dmy']} puts the day first and {proofs['mdy']} the month")
    return next(iter(proofs), None)


def _proven_order(match: re.Match[str]) -> DateOrder | None:
    first, second = int(match[1]), int(match[3])
    if second <= 12 < first <= 31:
        return "dmy"
    return "mdy" if first <= 12 < second <= 31 else None


def _parse(text: str, order: DateOrder | None) -> datetime:
    if match := _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(float(text) / (1000 if len(match[1]) > 10 else 1), UTC)
    if _SPREADSHEET_SERIAL.fullmatch(text):
        seconds = round(float(text.replace(",", ".")) * 86400)
        return datetime.fromisoformat("1899-12-30") + timedelta(seconds=seconds)
    try:
        return datetime.fromisoformat(
            "T".join(match.groups()) if (match := _COMPACT.fullmatch(text)) else text
        )
    except ValueError:
        text = _WEEKDAY.sub("", text.lower()).replace(" +0000 utc", " utc")
    clock = _CLOCK.search(text)
    year, month, day = _date(
        (text[: clock.start()] + text[clock.end() :] if clock else text).strip(", "), order
    )
    if not clock:
        return datetime(year, month, day, tzinfo=None)  # noqa: DTZ001
    hour = int(clock["h"])
    if clock["half"] == "am" and hour > 12:
        raise ValueError
    if clock["half"] and hour < 24:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    return datetime(
        year, month, day, hour, int(clock["m"]), int(clock["s"] or 0), microsecond, _offset(clock)
    )


def _offset(clock: re.Match[str]) -> tzinfo | None:
    if clock["sign"]:
        size = timedelta(hours=int(clock["oh"]), minutes=int(clock["om"] or 0))
        return timezone(-size if clock["sign"] == "-" else size)
    return UTC if clock["utc"] else None


def _date(text: str, order: DateOrder | None) -> tuple[int, int, int]:
    if match := _YEAR_LAST.fullmatch(text):
        first, second = int(match[1]), int(match[3])
        order = order or _proven_order(match) or ("dmy" if match[2] == "." else None)
        if order is None and first != second and 1 <= min(first, second) <= max(first, second) <= 12:
            raise AmbiguousDate(f"{text!r} could be day first or month first")
        day, month = (first, second) if order == "dmy" else (second, first)
        return _year(match[4]), month, day
    for form in _DATE_FORMS:
        if match := form.fullmatch(text):
            month = int(match["m"]) if match["m"].isdigit() else MONTHS.index(match["m"][:3]) + 1
            return _year(match["y"]), month, int(match["d"])
    raise ValueError


def _year(digits: str) -> int:
    year = int(digits)
    return year + (0 if len(digits) > 2 else 1900 if year >= 70 else 2000)
