"""How well the risk ranking would have done on this fleet, week by week."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from gpuledger.models.errors import Refusal
from gpuledger.models.stats.risk.capture import (
    CalibrationBand,
    baselines,
    calibration,
    capture_interval,
    caught,
)
from gpuledger.models.stats.risk.hazard import assess
from gpuledger.models.stats.risk.history import Flags, Floats
from gpuledger.models.stats.statistics import share
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_history import ClusterHistory, in_days, load_histories
from gpuledger.queries.scope import Scope, cluster_spans, hosts_left_out

WEEK = timedelta(days=7)
WARM_UP = 9 * WEEK
FEWEST_FAILURES = 30
MODEL, GIVEN = "model", "your scores"
# By cut-off, then by host.
Scores = Mapping[datetime, Mapping[str, float]]


@dataclass(frozen=True)
class Capture:
    ranking: str
    capture: float | None
    capture_low: float | None
    capture_high: float | None


@dataclass(frozen=True)
class Backtest:
    # Of the given scores if there are any, or else of the model.
    capture: float | None
    capture_low: float | None
    capture_high: float | None
    times_best_baseline: float | None
    cutoffs: int
    # Hosts that were up at a cut-off and failed within its week.
    failures: int
    rankings: list[Capture]
    calibration: list[CalibrationBand]
    is_too_few: bool


@dataclass(frozen=True)
class _Week:
    cutoff: datetime
    scores: dict[str, Floats]
    failed: Flags
    # The model's chances for the part of the week in which each host was seen.
    expected: Floats


def backtest(ledger: Ledger, scope: Scope, scores: Scores | None = None) -> Backtest:
    """The share of failures that each ranking caught.

    Each cluster is ranked by itself. Given scores bring their own cut-offs.
    """
    untils = {
        cluster: min(newest, scope.until or newest)
        for cluster, (oldest, newest) in cluster_spans(ledger, scope).items()
        if oldest
    }
    left_out = hosts_left_out(ledger, scope)
    weeks = [
        week for past in load_histories(ledger, untils) for week in _weeks(past, scope, scores, left_out)
    ]
    if scores and not any(np.isfinite(week.scores[GIVEN]).any() for week in weeks):
        raise Refusal(
            "No score names a host of the ledger at a cut-off followed by 7 days of data. Check both columns."
        )
    failed = np.array([week.failed.sum() for week in weeks], dtype=float)
    hits: dict[str, list[float]] = defaultdict(list)
    for week in weeks:
        for name, values in week.scores.items():
            hits[name].append(caught(values, week.failed))
    rankings = [
        Capture(name, share(sum(values), float(failed.sum())), *capture_interval(np.array(values), failed))
        for name, values in hits.items()
    ]
    judged = rankings[0] if rankings else Capture(MODEL, None, None, None)
    best = max((each.capture or 0 for each in rankings if each.ranking not in (MODEL, GIVEN)), default=0)
    return Backtest(
        capture=judged.capture,
        capture_low=judged.capture_low,
        capture_high=judged.capture_high,
        times_best_baseline=share(judged.capture or 0, best),
        cutoffs=len({week.cutoff for week in weeks}),
        failures=int(failed.sum()),
        rankings=rankings,
        calibration=calibration(
            np.concatenate([week.expected for week in weeks]),
            np.concatenate([week.failed for week in weeks]),
        )
        if weeks
        else [],
        is_too_few=bool(failed.sum() < FEWEST_FAILURES),
    )


def _weeks(
    past: ClusterHistory, scope: Scope, scores: Scores | None, left_out: set[tuple[str, str]]
) -> Iterator[_Week]:
    first, until = past.hosts["watched_from"].min(), past.until
    if not isinstance(first, datetime):
        return
    weekly = [first + WARM_UP + WEEK * number for number in range((until - first) // WEEK)]
    cutoffs = [
        cutoff for cutoff in sorted(scores or weekly) if (scope.since or first) <= cutoff <= until - WEEK
    ]
    in_pool = np.array([scope.pool in (None, pool) for pool in past.hosts["pool"]], dtype=bool)
    in_pool &= [(past.cluster, host) not in left_out for host in past.hosts["host"]]
    for cutoff, seen in zip(cutoffs, assess(past.history, [in_days(each) for each in cutoffs]), strict=True):
        rankings = {MODEL: seen.chances, **baselines(past.history, seen.moment)}
        if scores:
            # A host left unscored ranks last.
            given = np.array([scores[cutoff].get(host, -np.inf) for host in past.hosts["host"]])
            rankings = {GIVEN: given, **rankings}
        seen_share = past.history.seen_share(seen.moment)
        ranked = seen.in_service & ~seen.down & in_pool & (seen_share > 0)
        failed = past.history.failing(seen.moment)[ranked]
        expected = 1 - (1 - seen.chances[ranked]) ** seen_share[ranked]
        if ranked.any():
            yield _Week(cutoff, {name: values[ranked] for name, values in rankings.items()}, failed, expected)
