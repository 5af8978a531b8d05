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
SAMPLES_PER_WEEK = 3
SAMPLE_STEP_DAYS = HORIZON_DAYS / SAMPLES_PER_WEEK
_PRIOR = np.array([term.prior for term in TERMS])
_fitted_weights: dict[tuple[float, int], Floats] = {}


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
class _TrainingSample:
    """What the hosts looked like at one past moment, split by whether they then failed within a week."""

    failed: Floats
    survived_sum: Floats


def assess(history: History, moments: Sequence[float]) -> Iterator[Assessment]:
    """The hazards at each of the ascending moments, by a model fitted to the weeks that had ended by then."""
    samples = _training_samples(history, moments[-1]) if moments else []
    for moment, features in zip(moments, history.features(moments), strict=True):
        yield _assessment(history, moment, features, _fit(samples[: len(_sampled_at(history, moment))]))


def assess_once(history: History, moment: float) -> Assessment:
    """The hazards at one moment, as `assess` gives them, without fitting the same past twice.

    The training data grows only when a sample's week ends, so a server reuses a fit over many syncs.
    """
    last_sample = max(_sampled_at(history, moment), default=-np.inf)
    key = last_sample, history.fingerprint(until=last_sample + HORIZON_DAYS)
    if key not in _fitted_weights:
        _fitted_weights[key] = _fit(_training_samples(history, moment))
    return _assessment(history, moment, next(history.features([moment])), _fitted_weights[key])


def _assessment(history: History, moment: float, features: Floats, weights: Floats) -> Assessment:
    down = history.down(moment)
    return Assessment(moment, history.in_service(moment), down, as_if_repaired_now(features, down) * weights)


def _sampled_at(history: History, until: float) -> list[float]:
    """The moments of the samples whose week has ended."""
    first = min(float(history.watched_from.min(initial=np.inf)), until)
    # A week that ends exactly then has ended, however the division rounds.
    steps = int((until - first) / SAMPLE_STEP_DAYS + 1e-12)
    return [first + SAMPLE_STEP_DAYS * number for number in range(steps - SAMPLES_PER_WEEK + 1)]


def _training_samples(history: History, until: float) -> list[_TrainingSample]:
    moments = _sampled_at(history, until)
    samples = []
    for moment, features in zip(moments, history.features(moments), strict=True):
        at_risk, failing = history.in_service(moment) & ~history.down(moment), history.failing(moment)
        samples.append(_TrainingSample(features[at_risk & failing], (at_risk & ~failing) @ features))
    return samples


def _fit(samples: list[_TrainingSample]) -> Floats:
    """The weights that maximise the posterior, by Newton's method. The gamma prior keeps them positive."""
    if not samples:
        return _PRIOR
    ages = HORIZON_DAYS + SAMPLE_STEP_DAYS * np.arange(len(samples))[::-1]
    counts = 0.5 ** (ages / MEMORY_HALF_LIFE_DAYS) / SAMPLES_PER_WEEK
    failed = np.concatenate([sample.failed for sample in samples])
    count = np.repeat(counts, [len(sample.failed) for sample in samples])
    cost = counts @ np.array([sample.survived_sum for sample in samples]) + PRIOR_STRENGTH / _PRIOR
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
