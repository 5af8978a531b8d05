"""What to simulate."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_SIMULATED_HOST_DAYS
from gpuledger.models.text.durations import DAY

CLUSTER = "demo"
MIN_HOSTS = 8


@dataclass(frozen=True)
class Scenario:
    """The size, span and seed of a simulated fleet.

    The same seed and size give the same history; `until` only moves it in time.
    """

    seed: int = 1
    hosts: int = 512
    days: int = 120
    until: datetime = field(default_factory=lambda: datetime.now(UTC))
    # Without it the same rollouts happen, and every version is sound.
    has_bad_driver: bool = True
    # These two spoil the logs and leave what happened as it was.
    missing_log_share: float = 0.0
    clock_skew_seconds: int = 0
    # Of a sound host. The lower of Meta's two clusters (arXiv 2410.21680); lemons and drivers add to it.
    failures_per_1000_host_days: float = 2.34
    # The last so many hosts have dcgm-exporter and probes, and this share of their GPUs turn wrong or slow.
    watched_hosts: int = 32
    defective_share: float = 0.015

    def __post_init__(self) -> None:
        if self.hosts < MIN_HOSTS or self.days < 1:
            raise Refusal(f"A simulated fleet needs at least {MIN_HOSTS} hosts and 1 day. Ask for more.")
        if self.hosts * self.days > MAX_SIMULATED_HOST_DAYS or self.hosts > 8192:
            raise Refusal(
                f"The simulator goes up to 8,192 hosts and {MAX_SIMULATED_HOST_DAYS:,} host-days. "
                "Lower --hosts or --days."
            )
        if self.start < 1_000_000_000:
            raise Refusal("The simulation would start before 2002. Lower --days, or choose a later --until.")

    @property
    def end(self) -> int:
        return int(self.until.timestamp())

    @property
    def seconds(self) -> int:
        return self.days * DAY

    @property
    def start(self) -> int:
        return self.end - self.seconds

    def moment(self, share: float) -> int:
        """The time by which this share of the span has passed."""
        return self.start + int(share * self.seconds)

    @property
    def monitoring_gap(self) -> range:
        """The span in which the monitoring server was down, taking syslog and metrics with it."""
        return range(self.moment(0.92), self.moment(0.92) + min(DAY // 3, self.seconds // 40))
