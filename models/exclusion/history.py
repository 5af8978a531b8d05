"""What the policy knows of a host. It may reach past the time asked about; the rules never look there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, get_args

NEVER = datetime(2200, 1, 1, tzinfo=UTC)
# Evidence, as opposed to a judgement.
UnfitRule = Literal["pending_rma", "failed_check", "unresolved_fault", "slow_gpu"]
UNFIT_RULES: tuple[UnfitRule, ...] = get_args(UnfitRule)


@dataclass(frozen=True)
class Sign:
    """A failure, a fault, a reboot or a warning."""

    at: datetime
    text: str
    # When it was learnt that this no longer counts: repaired, replaced, or shared with many hosts.
    until: datetime = NEVER
    # Of a fault.
    rule: UnfitRule = "unresolved_fault"


@dataclass(frozen=True)
class Score:
    at: datetime
    chance: float
    reasons: list[str] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class HostHistory:
    """A host and its signs, each list in order of time."""

    cluster: str
    host: str
    pool: str | None
    gpus: int | None
    known_from: datetime
    gone_at: datetime
    is_schedulable: bool
    failures: Sequence[Sign] = ()
    faults: Sequence[Sign] = ()
    reboots: Sequence[Sign] = ()
    # Out of service for any reason but our own list.
    outages: Sequence[Sign] = ()
    scores: Sequence[Score] = ()
    # Those whose deadline for a drain has come, until they lapse.
    warnings: Sequence[Sign] = ()
    # Readings that confirmed a GPU as slow within its job.
    stragglers: Sequence[Sign] = ()
    # Its GPU exporter fell silent, or lost series.
    silences: Sequence[Sign] = ()
    # When its data went stale, if it has.
    stale_from: datetime = NEVER

    def is_current(self, now: datetime) -> bool:
        return self.is_schedulable and self.known_from <= now < self.gone_at
