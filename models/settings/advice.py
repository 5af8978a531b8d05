"""`[advice]`: what a site would rather do about a warning, and what moving a job costs there."""

from datetime import timedelta

from pydantic import AwareDatetime, Field

from gpuledger.models.settings.base import Duration, Section


class Booking(Section):
    """Something ahead, for every host or for some."""

    starts_at: AwareDatetime
    cluster: str | None = None
    pool: str | None = None

    def covers(self, cluster: str, pool: str | None) -> bool:
        return self.cluster in (None, cluster) and self.pool in (None, pool)


class ProtectedRun(Booking):
    """A run that should not meet a flagged host."""

    name: str = "the protected run"


class AdviceSettings(Section):
    # The precision from which a warning is worth a drain, and the same before a protected run.
    drain_above: float = Field(default=0.3, ge=0, le=1)
    protect_above: float = Field(default=0.05, ge=0, le=1)
    protected_run: list[ProtectedRun] = []
    # The ledger holds only what has happened, so maintenance ahead is told here.
    maintenance: list[Booking] = []

    checkpoint_write: Duration = timedelta(minutes=5)
    restart: Duration = timedelta(minutes=10)
    checkpoint_every: Duration = timedelta(hours=1)
    # The share of its speed that a job loses on a throttled host. No source measures it.
    throttle_slowdown: float = Field(default=0.2, gt=0, lt=1)
