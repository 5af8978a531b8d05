"""Scores verdicts on real failures and on simulated fleets. `make accuracy` runs it."""

import argparse
import secrets
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app.cli.output import render
from gpuledger.app.demo import Scenario, load, simulate
from gpuledger.models.rules.catalog import CAUSES, PLATFORM_CAUSES
from gpuledger.queries.reliability.drivers import compare_drivers
from gpuledger.queries.scope import Scope
from tests.support import T0, Site
from tests.tools import accuracy_stragglers, real_failures

CONDITIONS = {
    "All logs": {},
    "A fifth of the logs missing": {"missing_log_share": 0.2},
    # Beyond the five minutes that the rules allow for.
    "Clocks up to 15 minutes off": {"clock_skew_seconds": 900},
    "No bad driver": {"has_bad_driver": False},
}
NO_FAILURE = "no failure"


@dataclass(frozen=True)
class Judged:
    story: str
    true_cause: str
    cause: str
    rule: str | None
    has_right_culprit: bool
    blames_a_sound_host: bool

    @property
    def is_right(self):
        return self.cause == self.true_cause and self.has_right_culprit


def simulated_site(root, scenario):
    site = Site(root)
    site.truth = simulate(scenario, root / "files")
    load(root / "files", site.folder, site.settings)
    return site


def judge(site):
    """Every attempt that failed in truth, or that the ledger says did."""
    truths = {
        (each["job_id"], datetime.fromisoformat(each["submitted_at"])): each
        for each in site.truth["failed_attempts"]
    }
    sound = {"story": NO_FAILURE, "cause": NO_FAILURE, "culprit_hosts": []}
    results = []
    for job in site.rows("select job_id, submitted_at, cause, culprit_host, rule from jobs"):
        truth = truths.pop((job["job_id"], job["submitted_at"]), sound)
        if truth is not sound or job["cause"]:
            is_culprit = job["culprit_host"] in (truth["culprit_hosts"] or [None])
            is_slander = bool(job["culprit_host"]) and not is_culprit
            cause = job["cause"] or NO_FAILURE
            results.append(Judged(truth["story"], truth["cause"], cause, job["rule"], is_culprit, is_slander))
    assert not truths, "the ledger lacks attempts that failed"
    return results


def drivers_named(site):
    with site.open() as ledger:
        return [each.driver_version for each in compare_drivers(ledger, Scope()) if each.verdict == "worse"]


def report(results):
    def right(some):
        count = sum(each.is_right for each in some)
        return f"{count:,} of {len(some):,} ({count / max(len(some), 1):.2%})"

    causes = (*CAUSES, NO_FAILURE)
    pairs = Counter((each.true_cause, each.cause) for each in results)
    matrix = [
        {"truth \\ verdict": truth, **{cause: pairs[truth, cause] for cause in causes}}
        for truth in causes
        if truth != "unknown"
    ]
    wrong = Counter((each.story, each.cause, each.rule) for each in results if not each.is_right)
    misses = [
        {"what happened": story, "verdict": cause, "rule": rule, "attempts": count}
        for (story, cause, rule), count in wrong.most_common(12)
    ]
    users = sum(each.true_cause == "user" for each in results)
    platform = [each.cause for each in results if each.true_cause in PLATFORM_CAUSES]
    faults = [each for each in results if each.true_cause in ("hardware", "driver")]
    return "\n".join(
        [
            f"Right cause and culprit: {right(results)}; always user: {users / max(len(results), 1):.2%}",
            f"Of those that hardware or a driver ended: {right(faults)}",
            f"Platform failures blamed on the user: {platform.count('user')} of {len(platform)}",
            f"A sound host blamed: {sum(each.blames_a_sound_host for each in results)}",
            *("", render(matrix), "", render(misses), ""),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", help="three fresh ones if none is given")
    parser.add_argument("--hosts", type=int, default=Scenario.hosts)
    parser.add_argument("--days", type=int, default=Scenario.days)
    parser.add_argument("--gpus-only", action="store_true", help="score only wrong and slow GPUs")
    options = parser.parse_args()
    seeds = options.seeds or [secrets.randbelow(10**6) for _ in range(3)]
    fleet = Scenario(hosts=options.hosts, days=options.days, until=T0)
    score = accuracy_stragglers.Score()
    for seed in seeds:
        with TemporaryDirectory() as root:
            score.add(simulated_site(Path(root), replace(accuracy_stragglers.FLEET, seed=seed)))
    print("Wrong and slow GPUs (simulated); seeds", *seeds)
    print(score.report(), flush=True)
    if options.gpus_only:
        return
    print("Failures from public bug reports", real_failures.report(), "", sep="\n")
    print(f"Simulated fleets of {fleet.hosts} hosts for {fleet.days} days; seeds", *seeds)
    for title, flaws in CONDITIONS.items():
        results, drivers = [], []
        for seed in seeds:
            with TemporaryDirectory() as root:
                site = simulated_site(Path(root), replace(fleet, seed=seed, **flaws))
                results += judge(site)
                named = ", ".join(drivers_named(site)) or "none"
                drivers.append(f"Seed {seed}: bad driver {site.truth['bad_driver'] or 'none'}, named {named}")
        print(f"\n{title} (simulated)", *drivers, report(results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
