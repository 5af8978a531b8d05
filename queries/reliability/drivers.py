"""Does one driver version fail more than the others, for the time that hosts spent on it?"""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import polars as pl

from gpuledger.models.stats.statistics import TOO_FEW, share
from gpuledger.models.text.durations import DAY
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import (
    FAILURES,
    FEWEST_FAILURES,
    IS_EXPOSED,
    per_1000_host_days,
)
from gpuledger.queries.scope import EVERYTHING, HOST_TIME, Scope, Split, group_of

# The chance of naming any version in a fleet where none is worse.
FALSE_ALARM_CHANCE = 0.01
LEAST_RATIO = 1.5
MEASURES = ("driver_failures", "failures")
# A shared event, such as a rack's power, says nothing of a driver that did not cause it.
_COMPARED_FAILURES = f"(from {FAILURES} where is_covered and (shared_event_id is null or cause = 'driver'))"
_STRATUM = ("cluster", "model")


@dataclass(frozen=True)
class DriverComparison:
    driver_version: str
    hosts: int
    host_days: float
    failures: int
    driver_failures: int
    # Of unknown cause, so any of them may be the driver's too.
    unknown_failures: int
    per_1000_host_days: float | None
    per_1000_host_days_low: float | None
    per_1000_host_days_high: float | None
    # Which of the two counts stands out more, and by how much against the other versions.
    measure: str
    times_others: float | None
    p_value: float | None
    verdict: str  # worse, not worse, nothing to compare, or "too few to tell"
    group: str = EVERYTHING


def compare_drivers(ledger: Ledger, scope: Scope, by: Split | None = None) -> list[DriverComparison]:
    """Each version against the rest, on the same GPU model in the same cluster. Worst first."""
    rows = scope.rows(
        ledger,
        f"""
        with exposure as (
            select cluster, host, coalesce(model, '') as model, driver_version,
                {group_of(by)} as "group", sum(seconds) as seconds
            from {HOST_TIME} where {IS_EXPOSED} and driver_version is not null group by all
        ),
        counts as (
            select cluster, host, driver_version, count(*) as failures,
                count(*) filter (cause = 'driver') as driver_failures,
                count(*) filter (cause = 'unknown') as unknown_failures
            from {_COMPARED_FAILURES} group by all
        )
        select exposure.*, coalesce(failures, 0) as failures,
            coalesce(driver_failures, 0) as driver_failures, coalesce(unknown_failures, 0) as unknown_failures
        from exposure left join counts using (cluster, host, driver_version)
        """,
    )
    if not rows:
        return []
    spells = pl.DataFrame(rows)
    trials = sorted(spells.select("group", "driver_version").unique().rows())
    level = FALSE_ALARM_CHANCE / (len(trials) * len(MEASURES))
    results = [_compare(spells.filter(group=group), version, level) for group, version in trials]
    return sorted(
        results, key=lambda each: (each.verdict != "worse", each.p_value is None, each.p_value or 0)
    )


def _compare(spells: pl.DataFrame, version: str, level: float) -> DriverComparison:
    own = spells.filter(pl.col("driver_version") == version)
    failures, seconds = int(own["failures"].sum()), float(own["seconds"].sum())
    rate, low, high = per_1000_host_days(failures, seconds)
    on_version = pl.col("driver_version") == version
    comparable = spells.with_columns(
        is_own=on_version.cast(pl.Float64),
        own_share=((pl.col("seconds") * on_version).sum() / pl.col("seconds").sum()).over(_STRATUM),
    ).filter(on_version.any().over(_STRATUM) & ~on_version.all().over(_STRATUM))
    tests = [(*test, measure) for measure in MEASURES if (test := _score_test(comparable, measure))]
    p_value, ratio, measure = min(tests, key=lambda test: test[0]) if tests else (None, None, MEASURES[-1])
    if comparable.is_empty():
        verdict = "nothing to compare"
    elif p_value is None:
        verdict = TOO_FEW
    else:
        verdict = "worse" if p_value < level and (ratio is None or ratio >= LEAST_RATIO) else "not worse"
    return DriverComparison(
        version, len(own), seconds / DAY, failures, int(own["driver_failures"].sum()),
        int(own["unknown_failures"].sum()), rate, low, high, measure, ratio, p_value, verdict,
        own["group"][0],
    )  # fmt: skip


def _score_test(spells: pl.DataFrame, measure: str) -> tuple[float, float | None] | None:
    """A one-sided p-value, and the Mantel-Haenszel rate ratio (None when the others never failed).

    Were versions alike, a failure would fall on this one with its share of the exposure. Lemons make
    a host's failures come together, so the variance is also summed host by host, and the larger is used.
    """
    from scipy.stats import binom

    count, is_own, own_share, seconds = (pl.col(name) for name in (measure, "is_own", "own_share", "seconds"))
    total = int(spells[measure].sum())
    if total < FEWEST_FAILURES:
        return None
    expected = seconds * (count.sum() / seconds.sum()).over(_STRATUM)
    scores = spells.with_columns(score=(is_own - own_share) * (count - expected))
    by_host = scores.group_by("cluster", "host").agg(pl.col("score").sum())["score"]
    observed, mean, above, below = spells.select(
        observed=(count * is_own).sum(),
        mean=(count * own_share).sum(),
        above=(count * is_own * (1 - own_share)).sum(),
        below=(count * (1 - is_own) * own_share).sum(),
    ).row(0)
    spread = sqrt(float((by_host**2).sum()))
    by_hosts = NormalDist().cdf(-float(by_host.sum()) / spread) if spread else 1.0
    # The normal curve flatters a version with little exposure; the binomial tail does not.
    by_counts = float(binom.sf(observed - 1, total, mean / total))
    return max(by_hosts, by_counts), share(above, below)
