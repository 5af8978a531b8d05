"""A fleet's past as arrays, and what the model sees of it at any moment. Times are in days."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
HORIZON_DAYS = 7.0
# A young host's one failure is not yet a high rate.
RATE_DAMPING_DAYS = 60.0


@dataclass(frozen=True)
class Term:
    """One kind of sign, fading with a half-life. `prior` is the weekly hazard that one fresh sign adds."""

    sign: str
    half_life_days: float
    prior: float


FAMILIES = ("gpu_memory", "gpu_lost", "nvlink", "gsp", "driver", "network", "thermal", "node_lost")
TERMS = (
    Term("in_service", np.inf, 0.015),
    # Divided by the time in service, this one is the host's own weekly rate.
    Term("failure", np.inf, 0.2),
    Term("failure", 2, 0.03),
    Term("failure", 14, 0.02),
    Term("failure", 90, 0.005),
    Term("repair", 2, 0.05),
    Term("repair", 14, 0.01),
    Term("shared_failure", 30, 0.002),
    *(Term(f"family:{family}", 30, 0.003) for family in FAMILIES),
    Term("in_service", 30, 0.002),
    Term("warning", 1, 0.05),
    Term("warning", 14, 0.003),
    Term("failed_check", 3, 0.1),
    Term("job_failure", 7, 0.02),
)
SIGNS = tuple(dict.fromkeys(term.sign for term in TERMS))
_LIFETIME_RATE = TERMS.index(Term("failure", np.inf, 0.2))
_DECAY = np.array([np.log(2) / term.half_life_days for term in TERMS])
# Row s marks the terms that sign s feeds.
_FEEDS = np.array([[term.sign == sign for term in TERMS] for sign in SIGNS])


@dataclass(frozen=True)
class Spans:
    host: NDArray[np.int64]
    start: Floats
    end: Floats


@dataclass(frozen=True)
class History:
    # By host: from when a failure would have been seen, and when it was retired.
    watched_from: Floats
    retired_at: Floats
    # A sign counts from its start; at its end, such as its GPU's replacement, it is forgotten.
    signs: Spans
    sign_index: NDArray[np.int64]
    sign_weight: Floats
    outages: Spans
    failure_host: NDArray[np.int64]
    failure_time: Floats  # ascending

    @property
    def hosts(self) -> int:
        return len(self.watched_from)

    def in_service(self, moment: float) -> Flags:
        return (self.watched_from <= moment) & (moment < self.retired_at)

    def down(self, moment: float) -> Flags:
        return self._marking(self.outages.host[(self.outages.start < moment) & (moment < self.outages.end)])

    def failing(self, moment: float) -> Flags:
        """Which hosts fail in the 7 days from this moment."""
        first, last = np.searchsorted(self.failure_time, [moment, moment + HORIZON_DAYS])
        return self._marking(self.failure_host[first:last])

    def features(self, moments: Sequence[float]) -> Iterator[Floats]:
        """Hosts by terms at each of the ascending moments, from the signs before it and no others."""
        if not moments:
            return
        time, origin, host, term, weight = self._changes
        ends = np.searchsorted(time, moments)
        due = slice(ends[-1])
        first_seen_at = np.repeat(moments, np.diff(ends, prepend=0))
        added = weight[due] * np.exp(-((first_seen_at - origin[due]) * _DECAY[term[due]]))
        cells = host * len(TERMS) + term
        levels = np.zeros((self.hosts, len(TERMS)))
        done, previous = 0, moments[0]
        for moment, end in zip(moments, ends, strict=True):
            due = slice(done, done := end)
            levels *= np.exp(-_DECAY * (moment - previous))
            np.add.at(levels.reshape(-1), cells[due], added[due])
            previous = moment
            # Forgetting leaves rounding dust, which would break ties.
            seen = levels * (levels > 1e-12)
            seen[:, 0] = 1
            age = np.maximum(moment - self.watched_from, 0)
            seen[:, _LIFETIME_RATE] *= HORIZON_DAYS / (age + RATE_DAMPING_DAYS)
            yield seen

    @cached_property
    def _changes(self) -> tuple[Floats, Floats, NDArray[np.int64], NDArray[np.int64], Floats]:
        """Each term of each sign when it comes, and again with the opposite weight when it is forgotten."""
        time = np.concatenate([self.signs.start, self.signs.end])
        order = np.argsort(time, kind="stable")[: np.isfinite(time).sum()]
        count = max(len(self.signs.start), 1)
        change, term = np.divmod(np.flatnonzero(_FEEDS[self.sign_index[order % count]]), len(TERMS))
        order = order[change]
        each = order % count
        weight = np.concatenate([self.sign_weight, -self.sign_weight])
        return time[order], self.signs.start[each], self.signs.host[each], term, weight[order]

    def _marking(self, hosts: NDArray[np.int64]) -> Flags:
        flags = np.zeros(self.hosts, dtype=bool)
        flags[hosts] = True
        return flags


def as_if_repaired_now(features: Floats, down: Flags) -> Floats:
    """A host that is out cannot fail; what matters is its risk on coming back."""
    repaired: Floats = features + np.outer(down, _FEEDS[SIGNS.index("repair")])
    return repaired
