"""Kaplan-Meier estimates, which keep what has not finished yet as "at least this long"."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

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
    pairs = list(durations)
    finished = [seconds for seconds, has_finished in pairs if has_finished]
    if not finished:
        return []
    from scipy.stats import CensoredData, ecdf

    curve = ecdf(CensoredData(finished, right=[seconds for seconds, has in pairs if not has])).sf
    # The band is undefined where the curve is at one or at zero.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = (side.probabilities.tolist() for side in curve.confidence_interval(method="log-log"))
    ends = set(finished)
    return [
        SurvivalStep(seconds, share, *(band if share else (0.0, 0.0)))
        for seconds, share, *band in zip(
            curve.quantiles.tolist(), curve.probabilities.tolist(), low, high, strict=True
        )
        if seconds in ends
    ]


def percentile(curve: list[SurvivalStep], finished_share: float) -> Percentile:
    """The first time by which that share has finished."""
    level = 1 - finished_share + _ROUNDING
    return Percentile(
        next((step.seconds for step in curve if step.remaining_share <= level), None),
        next((step.seconds for step in curve if step.remaining_share_low <= level), None),
        # Where the curve hits zero the band collapses, which bounds nothing.
        next((step.seconds for step in curve if 0 < step.remaining_share_high <= level), None),
    )
