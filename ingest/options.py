"""What a user can tell a reader that the input does not say."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from gpuledger.models.times import DateOrder


@dataclass(frozen=True)
class ReadOptions:
    cluster: str | None = None
    timezone: str | None = None
    host: str | None = None
    year: int | None = None
    boot_time: datetime | None = None
    job: str | None = None
    # The span to fetch from a server, or the span that a saved query asked for.
    since: datetime | None = None
    until: datetime | None = None
    date_order: DateOrder | None = None
    # Our name for a column, and the file's.
    columns: Mapping[str, str] = field(default_factory=dict)
    progress: Callable[[str], None] = lambda _: None
