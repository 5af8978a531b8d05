"""From claims to a list: pins, the cap, and who gets the places under it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, get_args

from gpuledger.models.exclusion.claims import Claim, Rule, claims_on
from gpuledger.models.exclusion.history import NEVER, HostHistory
from gpuledger.models.settings.exclusion import ExclusionSettings, Pin, Policy
from gpuledger.models.text.tabular import counted, format_share, format_time

Why = Literal["cap", "pin", "policy", "not_current"]
_RULES: tuple[Rule, ...] = get_args(Rule)


@dataclass(frozen=True)
class Entry:
    cluster: str
    host: str
    pool: str | None
    gpus: int | None
    rule: Rule
    reason: str
    # If nothing more happens. None while it needs a repair, or its data is stale.
    expires_at: datetime | None
    evidence: list[str]
    # No pin or judgement lists it too.
    is_only_unfit: bool = False


@dataclass(frozen=True)
class LeftOut:
    cluster: str
    host: str
    rule: Rule
    reason: str
    why: Why
    why_not: str


@dataclass(frozen=True)
class Group:
    """Hosts under one policy and one cap."""

    policy: Policy
    hosts: list[HostHistory]

    def claims(self) -> list[Claim]:
        return [claim for host in self.hosts for claim in claims_on(host, self.policy)]

    def places(self, now: datetime) -> int:
        joined, gone = (bisect_right(times, now) for times in self._service_starts_and_ends)
        size = joined - gone
        # The small term keeps 29% of 100 from rounding down to 28.
        return max(int(size * self.policy.cap + 1e-9), self.policy.cap_at_least) if self.policy.cap else 0

    @cached_property
    def _service_starts_and_ends(self) -> tuple[list[datetime], list[datetime]]:
        served = [host for host in self.hosts if host.is_current(host.known_from)]
        return sorted(host.known_from for host in served), sorted(host.gone_at for host in served)


def groups_of(
    hosts: Iterable[HostHistory], settings: ExclusionSettings, workload_class: str | None
) -> list[Group]:
    """The hosts, split into those that share a policy and a cap.

    Hosts without GPUs are capped apart, or a share of a large CPU fleet could be every GPU host.
    """
    members = defaultdict(list)
    for host in hosts:
        members[host.cluster, host.pool if host.pool in settings.pools else None, host.gpus == 0].append(host)
    return [Group(settings.policy_for(pool, workload_class), own) for (_, pool, _), own in members.items()]


def ranked(claims: Iterable[Claim]) -> list[list[Claim]]:
    """Each host's claims, in the order in which hosts get a place. Only a new sign changes the order."""
    by_host = defaultdict(list)
    for claim in sorted(claims, key=_priority):
        by_host[claim.host].append(claim)
    return list(by_host.values())


def decide(group: Group, pins: dict[HostHistory, Pin], now: datetime) -> tuple[list[Entry], list[LeftOut]]:
    """The hosts to list, and those that meet a rule but are left out.

    The cap limits judgements only: unfit hosts and pins take no place under it.
    """
    entries, left_out = [], []
    claims = [claim for claim in group.claims() if claim.holds(now)]
    claims += [
        Claim(host, "pin", now, pin.until or NEVER, NEVER, 0, f"Pinned: {pin.reason}", [])
        for host in group.hosts
        if (pin := pins.get(host)) and pin.action == "exclude"
    ]
    free = places = group.places(now)
    for every in ranked(claims):
        own = [claim for claim in every if claim.can_list] or every
        host = own[0].host
        if not host.is_current(now):
            why = "It is not in the fleet" if host.is_schedulable else "No scheduler or inventory names it"
            left_out.append(_left_out(own, "not_current", why))
        elif host in pins and pins[host].action == "keep":
            left_out.append(_left_out(own, "pin", f"Pinned to stay: {pins[host].reason}"))
        elif host in pins or needs_no_place(own, group.policy):
            entries.append(_entry(own))
        elif not own[0].can_list:
            left_out.append(_left_out(own, "policy", "That alone is no reason to drain a host"))
        elif all(claim.is_unfit for claim in own):
            left_out.append(_left_out(own, "policy", "`unresolved_faults` is off"))
        elif free:
            entries.append(_entry(own))
            free -= 1
        else:
            why = f"Over the cap of {format_share(group.policy.cap)}, which allows {counted(places, 'host')}"
            left_out.append(_left_out(own, "cap", why))
    return entries, left_out


def needs_no_place(claims: list[Claim], policy: Policy) -> bool:
    return claims[0].is_unfit and policy.unresolved_faults


def _priority(claim: Claim) -> tuple[int, float, float, str]:
    return _RULES.index(claim.rule), -claim.weight, -claim.starts_at.timestamp(), claim.host.host


def _reason(claims: list[Claim]) -> str:
    first_of_rule: dict[Rule, str] = {}
    for claim in claims:
        first_of_rule.setdefault(claim.rule, claim.reason.rstrip("."))
    return ". ".join(first_of_rule.values())


def _entry(claims: list[Claim]) -> Entry:
    host = claims[0].host
    signs = sorted({(sign.at, sign.text) for claim in claims for sign in claim.evidence})
    expires_at = max(claim.expires_at for claim in claims)
    return Entry(
        cluster=host.cluster,
        host=host.host,
        pool=host.pool,
        gpus=host.gpus,
        rule=claims[0].rule,
        reason=_reason(claims),
        expires_at=None if expires_at == NEVER else expires_at,
        evidence=[f"{format_time(at)}: {text}" for at, text in signs],
        is_only_unfit=all(claim.is_unfit for claim in claims),
    )


def _left_out(claims: list[Claim], why: Why, why_not: str) -> LeftOut:
    host = claims[0].host
    return LeftOut(host.cluster, host.host, claims[0].rule, _reason(claims), why, why_not)
