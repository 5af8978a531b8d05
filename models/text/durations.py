"""Lengths of time as people type and read them."""

from __future__ import annotations

import re
from datetime import timedelta

HOUR = 3600
DAY = 86400
_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(min|[smhdw])\s*")


def parse_duration(text: str) -> timedelta:
    """`90s`, `5m`, `1h30m`, `7d`. Raises ValueError otherwise."""
    cleaned = text.strip().lower()
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(cleaned))
    if not cleaned or _PART.sub("", cleaned) or seconds > 36500 * DAY:
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 5m, 12h or 7d")
    return timedelta(seconds=seconds)


def spell_duration(length: timedelta) -> str:
    """The exact length, as `parse_duration` reads it."""
    seconds = length.total_seconds()
    for unit in "dhm":
        if seconds and not seconds % _UNIT_SECONDS[unit]:
            return f"{int(seconds) // _UNIT_SECONDS[unit]}{unit}"
    return f"{seconds:f}".rstrip("0").rstrip(".") + "s"


def format_duration(seconds: float | None) -> str:
    """The two largest units, as in `3 h 20 min`."""
    if seconds is None:
        return "unknown"
    whole = round(abs(seconds))
    sign = "-" if round(seconds) < 0 else ""
    for size, unit, small_size, small_unit in (
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", 60, "min"),
        (60, "min", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // small_size
            return f"{sign}{whole // size:,} {unit}" + (f" {rest} {small_unit}" if rest else "")
    return f"{sign}{whole} s"
