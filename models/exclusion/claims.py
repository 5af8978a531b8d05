"""The rules. Each turns a host's history into the spans in which there is a case for excluding it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from gpuledger.models.exclusion.history import NEVER, UNFIT_RULES, HostHistory, Sign, UnfitRule
from gpuledger.models.settings.exclusion import Policy
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_share

# The most urgent first.
Rule = Literal[
    UnfitRule,
    "pin",
    "repeat_offender",
    "reboot_loop",
    "straggler",
    "overdue_warning",
    "high_risk",
    "silent_exporter",
    "awaiting_probe",
]
_UNFIT_REASONS = {
    "pending_rma": "Awaits a new part: {}",
    "failed_check": "Not cleared since the check {}",
    "unresolved_fault": "No repair seen since {}",
    "slow_gpu": "{}",
}
EVIDENCE_KEPT = 10
# A risk that hovers about the threshold must not move a host on and off the list every day.
RISK_HOLD = timedelta(days=2)
# A host on the list runs no job that could clear it.
STRAGGLER_HOLD = timedelta(days=7)
SILENCE_HOLD = timedelta(days=2)


@dataclass(frozen=True, eq=False)
class Claim:
    """A span in which one rule would exclude one host. All but `ends_at` was known when it began."""

    host: HostHistory
    rule: Rule
    starts_at: datetime
    expires_at: datetime
    # Its expiry, or an earlier sign that withdrew or replaced it.
    ends_at: datetime
    # Orders the claims of one rule.
    weight: float
    reason: str
    evidence: list[Sign]

    def holds(self, now: datetime) -> bool:
        return self.starts_at <= now < self.ends_at

    @property
    def is_unfit(self) -> bool:
        return self.rule in UNFIT_RULES

    @property
    def can_list(self) -> bool:
        """Exporters crash and are redeployed on sound hosts, and a taint would keep theirs from returning."""
        return self.rule != "silent_exporter"


@dataclass(frozen=True)
class Lookback:
    """How long a sign of each kind can keep a claim alive, or count towards one that is."""

    failures: timedelta
    reboots: timedelta
    # A repeat offender has at least this many failures in a row, each within `failures` of the next.
    fewest_failures: int


def lookback_of(policies: Sequence[Policy]) -> Lookback:
    return Lookback(
        failures=max(max(each.repeat_window, each.hold) for each in policies),
        reboots=max(each.loop_window + each.hold for each in policies),
        fewest_failures=min((each.repeat_failures for each in policies if each.repeat_failures), default=1),
    )


def claims_on(host: HostHistory, policy: Policy) -> list[Claim]:
    signs = host.failures or host.reboots or host.faults or host.warnings or host.stragglers or host.silences
    if not (signs or host.scores):
        return []
    claims = [
        *_repeat_offences(host, policy),
        *_superseding(list(_reboot_loops(host, policy))),
        *_faults(host),
        *(_claim(host, "overdue_warning", each.until, 0, each.text, [each]) for each in host.warnings),
        *_superseding(list(_high_risks(host, policy))),
        *_held(host, "straggler", host.stragglers, STRAGGLER_HOLD),
        *_held(host, "silent_exporter", host.silences, SILENCE_HOLD),
    ]
    return [_frozen(claim) for claim in claims if claim.starts_at < claim.ends_at]


def _frozen(claim: Claim) -> Claim:
    """A claim does not lapse for a quiet time that nobody watched."""
    if claim.host.stale_from < claim.expires_at == claim.ends_at:
        return replace(claim, expires_at=NEVER, ends_at=NEVER)
    return claim


def _repeat_offences(host: HostHistory, policy: Policy) -> Iterator[Claim]:
    """The claims for repeated failures.

    Whenever a failure stops counting, the past is judged again without it.
    """
    if not 0 < policy.repeat_failures <= len(host.failures):
        return
    turns = sorted({host.failures[0].at, NEVER, *(failure.until for failure in host.failures)})
    for since, until in pairwise(turns):
        counted = [failure for failure in host.failures if failure.until > since and failure.at < until]
        for claim in _superseding(list(_offences_in(host, counted, policy))):
            if claim.ends_at > since:
                yield replace(claim, starts_at=max(claim.starts_at, since), ends_at=min(claim.ends_at, until))


def _offences_in(host: HostHistory, failures: list[Sign], policy: Policy) -> Iterator[Claim]:
    """The claims that these failures raise.

    Getting on the list takes several failures; staying on it takes only one more.
    """
    expires_at = None
    for failure, recent in _with_recent(failures, policy.repeat_window):
        if len(recent) >= policy.repeat_failures:
            reason = f"{_counted(recent, 'failure')} in {_length(policy.repeat_window)}"
            lapses_at = recent[-policy.repeat_failures].at + policy.repeat_window
        elif expires_at and failure.at < expires_at:
            lapses_at, reason = expires_at, "A repeat offender that failed again while listed"
        else:
            continue
        expires_at = max(lapses_at, failure.at + policy.hold)
        reason = f"{reason}; the last: {failure.text}"
        yield _claim(host, "repeat_offender", expires_at, len(recent), reason, recent)


def _reboot_loops(host: HostHistory, policy: Policy) -> Iterator[Claim]:
    for reboot, recent in _with_recent(host.reboots, policy.loop_window):
        if 0 < policy.loop_reboots <= len(recent):
            reason = f"Reboot loop: {_counted(recent, 'reboot')} in {_length(policy.loop_window)}"
            claim = _claim(host, "reboot_loop", reboot.at + policy.hold, len(recent), reason, recent)
            yield replace(claim, ends_at=min(claim.ends_at, recent[-policy.loop_reboots].until))


def _faults(host: HostHistory) -> Iterator[Claim]:
    for fault in host.faults:
        claim = _claim(host, fault.rule, NEVER, 0, _UNFIT_REASONS[fault.rule].format(fault.text), [fault])
        yield replace(claim, ends_at=fault.until)


def _held(host: HostHistory, rule: Rule, signs: Sequence[Sign], hold: timedelta) -> Iterator[Claim]:
    """A claim for each sign, until it is withdrawn, seen again or as old as `hold`."""
    for text in dict.fromkeys(sign.text for sign in signs):
        claims = [
            replace(
                _claim(host, rule, sign.at + hold, 0, text, [sign]), ends_at=min(sign.until, sign.at + hold)
            )
            for sign in signs
            if sign.text == text
        ]
        yield from _superseding(claims)


def _high_risks(host: HostHistory, policy: Policy) -> Iterator[Claim]:
    for score in host.scores:
        if policy.risk_above is not None and score.chance >= policy.risk_above:
            reason = f"A {format_share(score.chance)} chance of failing within 7 days"
            evidence = [Sign(score.at, text) for text in score.reasons or [reason]]
            yield _claim(host, "high_risk", score.at + RISK_HOLD, score.chance, reason, evidence)


def _claim(
    host: HostHistory, rule: Rule, expires_at: datetime, weight: float, reason: str, evidence: list[Sign]
) -> Claim:
    return Claim(
        host, rule, evidence[-1].at, expires_at, expires_at, weight, reason, evidence[-EVIDENCE_KEPT:]
    )


def _superseding(claims: list[Claim]) -> list[Claim]:
    """The claims, each ending where the next begins."""
    ended = [replace(one, ends_at=min(one.ends_at, other.starts_at)) for one, other in pairwise(claims)]
    return ended + claims[-1:]


def _with_recent(signs: Sequence[Sign], window: timedelta) -> Iterator[tuple[Sign, list[Sign]]]:
    """Each sign, with those of the window that it closes."""
    times = [sign.at for sign in signs]
    for index, sign in enumerate(signs):
        yield sign, list(signs[bisect_left(times, sign.at - window) : index + 1])


def _counted(signs: list[Sign], noun: str) -> str:
    return f"{len(signs):,} {noun}{'s' * (len(signs) != 1)}"


def _length(length: timedelta) -> str:
    return format_duration(length.total_seconds())
