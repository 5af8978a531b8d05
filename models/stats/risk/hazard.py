"""Fitting the hazard, and scoring with it.

A host's weekly hazard is the sum of its terms, each times a weight that cannot be negative, and its
chance of failing is 1 - exp(-hazard). The hosts that did not fail enter the likelihood only through
their sum, so a fit costs as much as there are failures, however large the fleet.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpuledger.models.stats.risk.history import (
    HORIZON_DAYS,
    TERMS,
    Flags,
    Floats,
    History,
    as_if_repaired_now,
)

# The prior of each weight counts as much as this many failures.
PRIOR_STRENGTH = 0.3
# Fleets change, so old weeks count less.
MEMORY_HALF_LIFE_DAYS = 365.0
LESSONS_PER_WEEK = 3
_PRIOR = np.array([term.prior for term in TERMS])


@dataclass(frozen=True)
class Assessment:
    moment: float
    in_service: Flags
    down: Flags
    # Hosts by terms: what each adds to the hazard.
    contributions: Floats

    @property
    def chances(self) -> Floats:
        chances: Floats = -np.expm1(-self.contributions.sum(axis=1))
        return chances


@dataclass(frozen=True)
class _Lesson:
    """What the hosts looked like at one past moment, split by whether they then failed within a week."""

    moment: float
    failed: Floats
    survived_sum: Floats


def assess(history: History, moments: Sequence[float]) -> Iterator[Assessment]:
    """At each of the ascending moments, with a model that knows only the weeks that had ended by then."""
    lessons = _lessons(history, moments[-1]) if moments else []
    for moment, features in zip(moments, history.features(moments), strict=True):
        weights = _fit([lesson for lesson in lessons if lesson.moment + HORIZON_DAYS <= moment], moment)
        down = history.down(moment)
        yield Assessment(
            moment, history.in_service(moment), down, as_if_repaired_now(features, down) * weights
        )


def _lessons(history: History, until: float) -> list[_Lesson]:
    step = HORIZON_DAYS / LESSONS_PER_WEEK
    first = min(float(history.watched_from.min(initial=np.inf)), until)
    moments = [first + step * number for number in range(int((until - first) / step))]
    lessons = []
    for moment, features in zip(moments, history.features(moments), strict=True):
        at_risk, failing = history.in_service(moment) & ~history.down(moment), history.failing(moment)
        lessons.append(_Lesson(moment, features[at_risk & failing], (at_risk & ~failing) @ features))
    return lessons


def _fit(lessons: list[_Lesson], now: float) -> Floats:
    """Newton's method on the log posterior, which is concave; the gamma prior keeps weights positive."""
    if not lessons:
        return _PRIOR
    ages = now - np.array([lesson.moment for lesson in lessons])
    counts = 0.5 ** (ages / MEMORY_HALF_LIFE_DAYS) / LESSONS_PER_WEEK
    failed = np.concatenate([lesson.failed for lesson in lessons])
    count = np.repeat(counts, [len(lesson.failed) for lesson in lessons])
    cost = counts @ np.array([lesson.survived_sum for lesson in lessons]) + PRIOR_STRENGTH / _PRIOR
    weights = _PRIOR.copy()
    for _ in range(200):
        odds = 1 / np.expm1(np.minimum(failed @ weights, 50))
        gradient = (count * odds) @ failed - cost + PRIOR_STRENGTH / weights
        curvature = (failed.T * (count * odds * (1 + odds))) @ failed + np.diag(PRIOR_STRENGTH / weights**2)
        step = np.linalg.solve(curvature, gradient)
        # No weight may fall by more than nine tenths at once.
        weights += step / max(1.0, float((-step / weights).max()) / 0.9)
        if gradient @ step < 1e-10:
            break
    return weights
