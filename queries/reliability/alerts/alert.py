"""One alert, and what the rules that raise them share."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Severity = Literal["critical", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")
# The share of the time to a deadline after which it is near.
NEARLY_DUE = 0.75
# These are about collection itself, so they need no fresh data.
SOURCE_STALE, DATA_STALE = ABOUT_COLLECTION = ("GpuledgerSourceStale", "GpuledgerDataStale")


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Severity
    cluster: str
    summary: str
    host: str | None = None
    # What else tells it from its like: an objective, a family of faults or a source.
    subject: str | None = None
    deadline_at: datetime | None = None
    pool: str | None = None
    owner: str = ""
