"""Kaplan-Meier estimates, which keep what has not finished yet as "at least this long"."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import exp, log, sqrt

from gpuledger.models.stats.statistics import Z_95

# A product of fractions that is exactly 0.5 on paper can come out a hair above it.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class SurvivalStep:
    """From `seconds` on, this share is still going."""

    seconds: float
    remaining_share: float
    remaining_share_low: float
    remaining_share_high: float


@dataclass(frozen=True)
class Percentile:
    """Each is None when the curve, or that side of its band, never gets there."""

    seconds: float | None
    low: float | None
    high: float | None


def survival_curve(durations: Iterable[tuple[float, bool]]) -> list[SurvivalStep]:
    """From (seconds, has finished) pairs. The band is Greenwood's, on the log-log scale."""
    counts = Counter(durations)
    at_risk = counts.total()
    remaining, variance = 1.0, 0.0
    curve = []
    for seconds in sorted({seconds for seconds, _ in counts}):
        finished = counts[seconds, True]
        if finished == at_risk:
            curve.append(SurvivalStep(seconds, 0.0, 0.0, 0.0))
        elif finished:
            remaining *= 1 - finished / at_risk
            variance += finished / (at_risk * (at_risk - finished))
            spread = exp(Z_95 * sqrt(variance) / -log(remaining))
            curve.append(SurvivalStep(seconds, remaining, remaining**spread, remaining ** (1 / spread)))
        at_risk -= finished + counts[seconds, False]
    return curve


def percentile(curve: list[SurvivalStep], finished_share: float) -> Percentile:
    """The first time by which that share has finished."""
    level = 1 - finished_share + _ROUNDING
    return Percentile(
        next((step.seconds for step in curve if step.remaining_share <= level), None),
        next((step.seconds for step in curve if step.remaining_share_low <= level), None),
        # Where the curve hits zero the band collapses, which bounds nothing.
        next((step.seconds for step in curve if 0 < step.remaining_share_high <= level), None),
    )
