"""How often a rollout's verdict is wrong, on simulated fleets that are looked at again and again.

Run: python -m tests.tools.rollouts [RUNS]
"""

import sys
from collections import Counter

import numpy as np
import polars as pl

from gpuledger.models.stats.rollout import judge

DAY = 86400.0
HOSTS, RATE, HISTORY = 400, 0.005, 56


def simulate(seed, times, *, is_rough=False, every=2, days=120):
    """The first verdict that ends the wait, its host-days, and the host-days that the first look foresaw.

    40 hosts get the version on day 0. In a rough fleet 40 more get it on day 10, 2% of the hosts fail 20
    times as often, and all fail 4 times as often from day 12 to day 19.
    """
    random = np.random.default_rng(seed)
    hosts, day = np.arange(HOSTS), np.arange(-HISTORY, days)
    switch = np.select([hosts < 40, (hosts < 80) & is_rough], [0, 10], days)
    rates = RATE * np.where(day >= switch[:, None], times, 1.0)
    if is_rough:
        rates *= np.where(random.random((HOSTS, 1)) < 0.02, 20, 1) * np.where((day >= 12) & (day < 19), 4, 1)
    host, index = np.divmod(np.repeat(np.arange(rates.size), random.poisson(rates).ravel()), len(day))
    at = day[index] + random.random(len(host))
    columns = {"stratum": 0, "host": host, "is_new": at >= switch[host], "at": at * DAY}
    failures = pl.DataFrame({**columns, "is_driver": random.random(len(host)) < 0.2})
    spans = pl.concat(
        pl.DataFrame({"stratum": 0, "host": hosts, "is_new": is_new, "start": start * DAY, "end": end * DAY})
        for is_new, start, end in ((False, -HISTORY, switch), (True, switch, days))
    )
    foreseen = None
    for now in range(every, days + 1, every):
        so_far = spans.with_columns(pl.col("end").clip(None, now * DAY)).filter(
            pl.col("start") < pl.col("end")
        )
        result = judge(so_far, failures.filter(pl.col("at") < now * DAY))
        used = np.clip(now - switch, 0, None).sum()
        foreseen = foreseen or used + (result.more_host_days or 0)
        if result.verdict != "wait":
            break
    return result.verdict, used, foreseen


def main(runs):
    for is_rough in (False, True):
        for times in (1, 2, 5, 20):
            verdicts, used, foreseen = zip(
                *(simulate(seed, times, is_rough=is_rough) for seed in range(runs)), strict=True
            )
            print(
                f"rough={is_rough} times={times}: {dict(Counter(verdicts))}, "
                f"mean host-days {np.mean(used):,.0f}, foreseen {np.mean(foreseen):,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
