"""A fleet's past as arrays, and what the model sees of it at any moment. Times are in days."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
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
# Row s flags the terms that sign s feeds.
_FEEDS = np.array([[term.sign == sign for term in TERMS] for sign in SIGNS])
# Multiples of this add up exactly, so the order in which signs are read changes no score and breaks no tie.
_QUANTUM = 2.0**-40


@dataclass(frozen=True)
class Spans:
    host: Integers
    start: Floats
    end: Floats

    def fingerprint(self, until: float, *columns: Integers | Floats) -> int:
        """The sum of a hash of each row that began before that moment, as it was then."""
        hashes = np.zeros(len(self.host), np.uint64)
        for column in (self.host, self.start, np.minimum(self.end, until), *columns):
            hashes ^= column.view(np.uint64)
            # SplitMix64's multipliers. Handing so few rows to Polars would cost more than hashing them.
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                hashes ^= hashes >> 32
                hashes *= multiplier
        return int(hashes.sum(where=self.start < until))


@dataclass(frozen=True)
class History:
    # By host: from when a failure would have been seen, and when it was retired.
    watched_from: Floats
    retired_at: Floats
    # A sign counts from its start; at its end, such as its GPU's replacement, it is forgotten.
    signs: Spans
    sign_index: Integers
    sign_weight: Floats
    outages: Spans

    @property
    def hosts(self) -> int:
        return len(self.watched_from)

    @cached_property
    def failures(self) -> Spans:
        """The hosts' own failures and the shared ones, oldest first."""
        rows = np.flatnonzero(
            np.isin(self.sign_index, [SIGNS.index("failure"), SIGNS.index("shared_failure")])
        )
        rows = rows[np.lexsort((self.signs.host[rows], self.signs.start[rows]))]
        return Spans(self.signs.host[rows], self.signs.start[rows], self.signs.end[rows])

    def fingerprint(self, until: float) -> int:
        """A hash of all that happened before that moment, whatever the order of the rows."""
        service = Spans(np.arange(self.hosts), self.watched_from, self.retired_at)
        signs = self.signs.fingerprint(until, self.sign_index, self.sign_weight)
        return hash((service.fingerprint(until), signs, self.outages.fingerprint(until), self.hosts))

    def in_service(self, moment: float) -> Flags:
        return (self.watched_from <= moment) & (moment < self.retired_at)

    def down(self, moment: float) -> Flags:
        return self._flagging(self.outages.host[(self.outages.start < moment) & (moment < self.outages.end)])

    def failing(self, moment: float) -> Flags:
        """Which hosts fail in the 7 days from this moment."""
        first, last = np.searchsorted(self.failures.start, [moment, moment + HORIZON_DAYS])
        return self._flagging(self.failures.host[first:last])

    def features(self, moments: Sequence[float]) -> Iterator[Floats]:
        """Hosts by terms at each of the ascending moments, from the signs before it and no others."""
        if not moments:
            return
        step, cells, added = self._changes(np.array(moments))
        ends = np.cumsum(np.bincount(step, minlength=len(moments)))
        levels = np.zeros((self.hosts, len(TERMS)))
        first, previous = 0, moments[0]
        for moment, last in zip(moments, ends, strict=True):
            levels *= np.exp(-_DECAY * (moment - previous))
            levels += np.bincount(cells[first:last], added[first:last], levels.size).reshape(levels.shape)
            first, previous = last, moment
            # Forgetting leaves rounding dust, which would break ties.
            seen = levels * (levels > 1e-10)
            seen[:, 0] = 1
            age = np.maximum(moment - self.watched_from, 0)
            seen[:, _LIFETIME_RATE] *= HORIZON_DAYS / (age + RATE_DAMPING_DAYS)
            yield seen

    def _changes(self, moments: Floats) -> tuple[Integers, Integers, Floats]:
        """What each sign adds to a cell of the features, by the number of the first moment that sees it.

        A sign that is forgotten comes again, with the opposite weight.
        """
        came = np.flatnonzero(self.signs.start < moments[-1])
        went = np.flatnonzero(self.signs.end < moments[-1])
        rows = np.append(came, went)
        steps = np.searchsorted(
            moments, np.append(self.signs.start[came], self.signs.end[went]), side="right"
        )
        weights = np.append(self.sign_weight[came], -self.sign_weight[went])
        ages = moments[steps] - self.signs.start[rows]
        # One entry for each change and each term that it feeds, in the order of the steps.
        order = np.argsort(steps, kind="stable")
        change, term = np.divmod(
            np.flatnonzero(_FEEDS.take(self.sign_index[rows[order]], axis=0)), len(TERMS)
        )
        change = order[change]
        added = np.rint(weights[change] * np.exp(-_DECAY[term] * ages[change]) / _QUANTUM) * _QUANTUM
        return steps[change], self.signs.host[rows][change] * len(TERMS) + term, added

    def _flagging(self, hosts: Integers) -> Flags:
        flags = np.zeros(self.hosts, dtype=bool)
        flags[hosts] = True
        return flags


def as_if_repaired_now(features: Floats, down: Flags) -> Floats:
    """The features, with a fresh repair for each host that is down.

    A host that is out cannot fail; what matters is its risk on coming back.
    """
    repaired: Floats = features + np.outer(down, _FEEDS[SIGNS.index("repair")])
    return repaired
