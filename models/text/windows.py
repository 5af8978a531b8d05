"""Rolling and calendar windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import format_duration, parse_duration

CALENDAR_UNITS = ("day", "week", "month", "quarter", "year")
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Window:
    name: str
    since: datetime
    until: datetime
    # The period before this one runs from here to `since`.
    previous_since: datetime


def rolling(length: timedelta, until: datetime) -> Window:
    return Window(
        f"last {format_duration(length.total_seconds())}", until - length, until, until - 2 * length
    )


def calendar(unit: str, until: datetime, zone: tzinfo) -> Window:
    """The period that ends at `until`, or its part so far."""
    since = _period_start(unit, until - _INSTANT, zone)
    name = f"{unit} from {since.astimezone(zone):%Y-%m-%d}"
    return Window(name, since, until, _period_start(unit, since - _INSTANT, zone))


def window_named(name: str, until: datetime, zone: tzinfo) -> Window:
    if name in CALENDAR_UNITS:
        return calendar(name, until, zone)
    try:
        length = parse_duration(name)
    except ValueError:
        length = None
    if not length:
        raise Refusal(f"{name!r} is not a window. Use a length such as 30d, or {', '.join(CALENDAR_UNITS)}.")
    return rolling(length, until)


def months(since: datetime, until: datetime, zone: tzinfo) -> Iterator[tuple[str, datetime, datetime]]:
    """Each calendar month's name and its part of the span."""
    while since < until:
        following = _period_start("month", _period_start("month", since, zone) + timedelta(days=40), zone)
        yield f"{since.astimezone(zone):%Y-%m}", since, min(following, until)
        since = following


def _period_start(unit: str, moment: datetime, zone: tzinfo) -> datetime:
    day = moment.astimezone(zone).date()
    first = {
        "day": day,
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "quarter": date(day.year, (day.month - 1) // 3 * 3 + 1, 1),
        "year": date(day.year, 1, 1),
    }[unit]
    return datetime.combine(first, time(), zone).astimezone(UTC)
