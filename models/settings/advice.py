"""`[advice]`: what a site would rather do about a warning, and what moving a job costs there."""

from datetime import UTC, datetime, time, timedelta
from typing import Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime, Field, model_validator

from gpuledger.models.settings.base import Duration, Section, ZoneName

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEK: tuple[Weekday, ...] = get_args(Weekday)


class Booking(Section):
    """Something ahead, for every host or for some. It starts once, or recurs by the local clock."""

    starts_at: AwareDatetime | None = None
    at: time | None = None
    days: list[Weekday] = Field(default=list(WEEK), min_length=1)
    timezone: ZoneName | None = None
    cluster: str | None = None
    pool: str | None = None

    @model_validator(mode="after")
    def _starts_one_way(self) -> Self:
        if (self.starts_at is None) == (self.at is None):
            raise ValueError('give `starts_at`, or for one that recurs a time of day such as at = "22:00"')
        if self.starts_at and self.model_fields_set & {"days", "timezone"}:
            raise ValueError("`days` and `timezone` go with `at`")
        if self.at and (self.at.tzinfo or not self.timezone):
            raise ValueError('write `at` as "22:00", and name its `timezone`, such as "Europe/Berlin"')
        return self

    def next_start(self, after: datetime) -> datetime | None:
        """Its first start at or after that time.

        A time that a change of the clocks skips or repeats takes the earlier of its two readings.
        """
        if not (self.at and self.timezone):
            return self.starts_at if self.starts_at and self.starts_at >= after else None
        zone = ZoneInfo(self.timezone)
        dates = (after.astimezone(zone).date() + timedelta(days=ahead) for ahead in range(len(WEEK) + 1))
        starts = (
            min(datetime.combine(day, self.at.replace(fold=fold), zone).astimezone(UTC) for fold in (0, 1))
            for day in dates
            if WEEK[day.weekday()] in self.days
        )
        return next((start for start in starts if start >= after), None)

    def covers(self, cluster: str, pool: str | None) -> bool:
        return self.cluster in (None, cluster) and self.pool in (None, pool)


class ProtectedRun(Booking):
    """A run that should not meet a flagged host."""

    name: str = "the protected run"


class AdviceSettings(Section):
    # The precision from which a warning is worth a drain, and the same before a protected run.
    drain_above: float = Field(default=0.3, ge=0, le=1)
    protect_above: float = Field(default=0.05, ge=0, le=1)
    # Before a flag's deadline: when someone is paged, and the last run of `apply` that is still in time.
    page_before: Duration = Field(default=timedelta(hours=1), le=timedelta(days=2))
    apply_every: Duration = Field(default=timedelta(minutes=10), le=timedelta(days=2))
    protected_run: list[ProtectedRun] = []
    # The ledger holds only what has happened, so maintenance ahead is told here.
    maintenance: list[Booking] = []

    checkpoint_write: Duration = timedelta(minutes=5)
    restart: Duration = timedelta(minutes=10)
    checkpoint_every: Duration = timedelta(hours=1)
    # The share of its speed that a job loses on a throttled host. No source measures it.
    throttle_slowdown: float = Field(default=0.2, gt=0, lt=1)
