"""Numbers and times as they stand in a sentence."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from gpuledger.models.fleet.hostlist import compress

_FAMILIES = {
    "gsp": "GSP firmware",
    "gpu_lost": "lost GPU",
    "gpu_memory": "GPU memory",
    "gpu": "GPU",
    "nvlink": "NVLink",
    "pcie": "PCIe",
    "other": "unclassified",
}


def family_name(family: str) -> str:
    return _FAMILIES.get(family, family.replace("_", " "))


def amount(number: float | None) -> str:
    if number is None:
        return "unknown"
    if abs(number) >= 100:
        return f"{number:,.0f}"
    return f"{number:.3g}" if abs(number) >= 0.01 or not number else "<0.01"


def percent(share: float | None) -> str:
    """A share rounded for a sentence. Availability needs more digits, and uses `format_share`."""
    if share is None:
        return "unknown"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:,.0%}"


def minute(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def some_hosts(names: Sequence[str], room: int = 60) -> str:
    short = compress(names)
    return short if len(short) <= room or len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
