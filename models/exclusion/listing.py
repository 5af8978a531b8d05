"""An exclusion list, and how far it can be trusted."""

from dataclasses import dataclass, field
from datetime import datetime

from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.breaker import Breaker
from gpuledger.models.exclusion.selection import Entry, LeftOut
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted, format_time


@dataclass(frozen=True)
class Freshness:
    cluster: str
    newest_at: datetime | None
    age_seconds: float | None
    max_age_seconds: float
    is_stale: bool
    # Of a stale cluster, what stopped first.
    stopped: str | None

    @property
    def complaint(self) -> str:
        if self.newest_at is None:
            return f"Cluster {self.cluster} has no jobs, outages, logs or metrics up to that time"
        return (
            f"The {self.stopped or 'data'} of cluster {self.cluster} is stale: "
            f"it ends at {format_time(self.newest_at)}, {format_duration(self.age_seconds)} earlier, "
            f"and {format_duration(self.max_age_seconds)} is allowed"
        )


@dataclass(frozen=True)
class Held:
    cluster: str
    host: str
    reason: str


@dataclass(frozen=True)
class Repaired:
    cluster: str
    host: str
    repaired_at: datetime


@dataclass(frozen=True)
class Capacity:
    hosts: int
    fleet_hosts: int
    host_share: float | None
    gpus: int | None
    gpu_share: float | None


@dataclass(frozen=True)
class DomainCost:
    cluster: str
    domain: str
    hosts: int
    excluded: list[str]
    # For reasons other than the list. If there are none, the list is why the domain is not whole.
    already_out: list[str]
    hosts_left: int
    gpus_left: int | None

    @property
    def note(self) -> str:
        left = f"{self.hosts_left} of {counted(self.hosts, 'host')}"
        left += f", with {counted(self.gpus_left, 'GPU')}" if self.gpus_left else ""
        cost = "was already not whole" if self.already_out else "is no longer whole"
        return f"NVLink domain {self.domain} {cost}: without {', '.join(self.excluded)} it has {left}."


@dataclass(frozen=True)
class Device:
    """As a DRA driver names it."""

    cluster: str
    host: str
    driver: str
    pool: str
    name: str


@dataclass(frozen=True)
class ExclusionList:
    as_of: datetime
    clusters: list[str]
    pool: str | None
    workload_class: str | None
    # Most urgent first.
    hosts: list[Entry]
    left_out: list[LeftOut]
    capacity: Capacity
    freshness: list[Freshness]
    notes: list[str]
    # Not listed, but not to be put back in service either: unfit, or of unknown health.
    held: list[Held]
    breakers: list[Breaker]
    # Of late. A host that was drained as unfit is released only if it is among them.
    repaired: list[Repaired]
    domains: list[DomainCost] = field(default_factory=list)
    # Of the hosts whose evidence is all about one GPU.
    devices: list[Device] = field(default_factory=list)

    def require_fresh(self) -> None:
        if stale := [each.complaint for each in self.freshness if each.is_stale]:
            other = ", choose a --cluster" if len(stale) < len(self.freshness) else ""
            hint = (
                " Kernels that are only quiet need a heartbeat; `forget` a log that is not kept up."
                if any(each.stopped == "kernel log" for each in self.freshness)
                else ""
            )
            raise Refusal(
                f"{'. '.join(stale)}. Run `gpuledger sync`{other}, "
                f"or raise `max_age` under [exclusion].{hint}"
            )
        if not self.freshness:
            raise Refusal("The ledger has no hosts. Load data with `gpuledger ingest` or `gpuledger sync`.")

    def require_plausible(self) -> None:
        if self.breakers:
            raise Refusal(
                f"{' '.join(each.complaint for each in self.breakers)} If they are really unfit, "
                "run `gpuledger apply --confirm --ignore-breaker`."
            )
