"""How often a rollout's verdict is wrong, on simulated fleets that are looked at again and again.

Run: python -m tests.tools.rollouts [RUNS [FIRST_SEED]]
"""

import sys
from collections import Counter

import numpy as np
import polars as pl

from gpuledger.models.stats.rollout import judge

DAY = 86400.0
HOSTS, RATE, HISTORY = 400, 0.005, 84
# Each fleet, and how many times as often its new version fails.
TRIALS = {
    "even": (1, 2, 5),
    "rough": (1, 2, 5),
    "few": (1, 5),
    "clustered": (1, 2),
    "sickest": (1, 5),
    "soundest": (2,),
    "unwatched": (2,),
}


def history(random, fleet, times, days):
    """The day on which each host gets the version, and the failures. docs/rollouts.md has the fleets."""
    hosts, day = np.arange(HOSTS), np.arange(-HISTORY, days)
    rates = np.full((HOSTS, len(day)), RATE)
    if fleet in ("rough", "few", "sickest", "soundest"):
        rates *= np.where(random.random((HOSTS, 1)) < 0.02, 20, 1) * np.where((day >= 12) & (day < 19), 4, 1)
    counts = random.poisson(rates)
    before = counts[:, :HISTORY].sum(axis=1)
    order = {"sickest": -before, "soundest": before}.get(fleet, hosts).argsort(kind="stable").argsort()
    switch = np.select(
        [order < (4 if fleet == "few" else 40), (order < 80) & (fleet == "rough")], [0, 10], days
    )
    is_new = day >= switch[:, None]
    counts += random.poisson(rates * is_new * (times - 1))
    if fleet == "unwatched":
        counts = np.where(is_new & (day >= 5), random.binomial(counts, 0.3), counts)
    host, index = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(day))
    at, is_driver = day[index] + random.random(len(host)), random.random(len(host)) < 0.2
    if fleet == "clustered":
        sizes = random.choice([1, 2, 3, 8], len(host), p=[0.6, 0.2, 0.15, 0.05])
        host = np.concatenate(
            [first // 8 * 8 + random.permutation(8)[:n] for first, n in zip(host, sizes, strict=True)]
        )
        at, is_driver = at.repeat(sizes), (is_driver & (sizes < 8)).repeat(sizes)
    columns = {"stratum": 0, "host": host, "is_new": at >= switch[host], "at": at * DAY}
    return switch, pl.DataFrame({**columns, "is_driver": is_driver, "failure_id": random.random(len(host))})


def simulate(seed, fleet, times, every=5, days=120):
    """The first `stop` or `go on`, else the last verdict; its host-days; and those foreseen at first."""
    switch, failures = history(np.random.default_rng(seed), fleet, times, days)
    spans = pl.concat(
        pl.DataFrame(
            {"stratum": 0, "host": range(HOSTS), "is_new": is_new, "start": start * DAY, "end": end * DAY}
        )
        for is_new, start, end in ((False, -HISTORY, switch), (True, switch, days))
    )

    def until(day):
        return spans.with_columns(pl.col("end").clip(None, day * DAY)).filter(pl.col("start") < pl.col("end"))

    foreseen = None
    for now in range(every, days + 1, every):
        watched = until(5 if fleet == "unwatched" else now).filter("is_new")
        result = judge(until(now), watched, failures.filter(pl.col("at") < now * DAY))
        used = np.clip(now - switch, 0, None).sum()
        foreseen = foreseen or used + (result.more_host_days or 0)
        if result.verdict in ("stop", "go on"):
            break
    return result.verdict, used, foreseen


def main(runs=100, first_seed=0):
    for fleet, multiples in TRIALS.items():
        for times in multiples:
            seeds = range(first_seed, first_seed + runs)
            verdicts, used, foreseen = zip(*(simulate(seed, fleet, times) for seed in seeds), strict=True)
            print(
                f"{fleet} times={times}: {dict(Counter(verdicts))}, "
                f"mean host-days {np.mean(used):,.0f}, foreseen {np.mean(foreseen):,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
