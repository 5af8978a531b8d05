"""Results as JSON, as CSV, and as people read them."""

import csv
import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from gpuledger.models.stats.statistics import TOO_FEW
from gpuledger.models.text.durations import format_duration

Row = Mapping[str, Any]
# In place of a cause's zero, while failures of unknown cause may be its own.
NONE_KNOWN = "none known"
_HEADINGS = {"is_too_few": TOO_FEW, "host_seconds": "host time", "seconds": "time"}
# A column's name tells how to show it.
_SHARE_ENDINGS = (
    "availability",
    "success",
    "share",
    "coverage",
    "precision",
    "recall",
    "chance",
    "capture",
    "target",
    "ratio",
)


def plain(value: Any) -> Any:
    """The same value in JSON's types. Times are ISO 8601 in UTC; what is not a number is null."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return plain(value.total_seconds())
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return None
        return int(value) if value == int(value) and abs(float(value)) > 1 else float(value)
    return value if value is None or isinstance(value, str | int) else str(value)


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2) + "\n"


def to_csv(rows: Sequence[Row], columns: Sequence[str] = ()) -> str:
    """`columns` gives an empty table its header. No cell can run as a formula in a spreadsheet."""
    names = list(columns) or list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if names:
        writer.writerow(map(_cell, names))
    writer.writerows([_cell(plain(row.get(name))) for name in names] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(item if isinstance(item, str) else json.dumps(item) for item in value)
    if isinstance(value, dict | bool):
        return json.dumps(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_share(share: float | None) -> str:
    """Enough digits to tell 99.94 from 99.95, and never 100% for less than all."""
    if share is None:
        return "unknown"
    if 0.9999995 <= share < 1:
        return ">99.9999%"
    if 0 < share < 0.000001:
        return "<0.0001%"
    digits = 0 if share in (0, 1) else 4 if 0.9999 < share < 1 else 3 if 0.9 < share < 1 else 1
    return f"{share:.{digits}%}" if not 0 < share < 0.001 else f"{share * 100:.2g}%"


def format_range(
    low: float | None, high: float | None, show: Callable[[float | None], str] = format_share
) -> str:
    """Both ends, or one number where they read the same. It is unknown if either end is."""
    if low is None or high is None:
        return show(None)
    return show(low) if show(low) == show(high) else f"{show(low)} to {show(high)}"


def format_time(moment: datetime, zone: tzinfo = UTC) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def format_value(name: str, value: Any, zone: tzinfo = UTC) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return format_time(value, zone)
    if isinstance(value, list | tuple):
        return "; ".join(format_value(name, item, zone) for item in value)
    if isinstance(value, int | float):
        if name.removesuffix("_low").removesuffix("_high").endswith("seconds"):
            return format_duration(value)
        if name.removesuffix("_low").removesuffix("_high").endswith(_SHARE_ENDINGS):
            return format_share(value)
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def heading(name: str) -> str:
    if name in _HEADINGS:
        return _HEADINGS[name]
    return name.replace("_seconds", "").removeprefix("is_").replace("_", " ").replace("gpu", "GPU")
