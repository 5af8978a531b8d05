"""A host's health: the one state that everything that acts or advises reads."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

from gpuledger.models.exclusion.claims import Rule
from gpuledger.models.exclusion.history import UNFIT_RULES, HostHistory
from gpuledger.models.exclusion.selection import Entry, LeftOut
from gpuledger.models.text.tabular import format_time

Health = Literal["unfit", "suspect", "unknown", "fit"]
Gate = Literal["clear", "excluded", "unknown"]


@dataclass(frozen=True)
class Sighting:
    """Until when a host's sources vouch for it, and the source that runs out first."""

    fresh_until: datetime | None
    source: str | None

    def is_fresh(self, now: datetime) -> bool:
        return self.fresh_until is not None and now <= self.fresh_until

    @cached_property
    def why_stale(self) -> str:
        if not self.fresh_until:
            return "No source covers it"
        return f"Its {self.source} has been stale since {format_time(self.fresh_until)}"


# Not frozen, which would make one several times slower to build.
@dataclass(slots=True)
class HostHealth:
    cluster: str
    host: str
    pool: str | None
    is_in_fleet: bool
    health: Health
    gate: Gate
    is_listed: bool
    rule: Rule | None
    reason: str | None
    unfit_since: datetime | None
    # When its exclusion lapses, if nothing more happens.
    expires_at: datetime | None
    fresh_until: datetime | None


def health_of(host: HostHistory, case: Entry | LeftOut | None, seen: Sighting, now: datetime) -> HostHealth:
    """`case` is what the policy made of the host, if it meets any rule."""
    is_unfit, is_listed = case is not None and case.rule in UNFIT_RULES, isinstance(case, Entry)
    is_fresh = seen.is_fresh(now)
    reasons = [case.reason] if case else []
    is_excluded = is_unfit or is_listed
    if isinstance(case, LeftOut):
        reasons.append(f"Not on the list: {case.why_not}")
        # A host that is about to take a job is in a scheduler, whatever the ledger has heard.
        is_excluded |= case.why == "not_current"
    if not is_fresh:
        reasons.append(seen.why_stale)
    gate: Gate = "excluded" if is_excluded else "clear" if is_fresh else "unknown"
    health: Health = "unfit" if is_unfit else "unknown" if gate == "unknown" else "suspect" if case else "fit"
    return HostHealth(
        cluster=host.cluster,
        host=host.host,
        pool=host.pool,
        is_in_fleet=host.is_current(now),
        health=health,
        gate=gate,
        is_listed=is_listed,
        rule=case.rule if case else None,
        reason=". ".join(reasons) or None,
        unfit_since=min(each.at for each in host.faults if each.at <= now < each.until) if is_unfit else None,
        expires_at=case.expires_at if isinstance(case, Entry) else None,
        fresh_until=seen.fresh_until,
    )
