"""A sequential test of a new driver version, which may be looked at as often as one likes.

A failure strikes one of the hosts that are in service at that moment. If the new version is no worse, it
falls on that version with its share of those hosts. The evidence is the likelihood ratio of where the
failures fell (Cox's partial likelihood). By Ville's inequality, the chance that it ever misleads by a factor
of 1 / p is at most p.
"""

from dataclasses import dataclass
from math import log, log1p
from typing import Literal

import numpy as np
import polars as pl

from gpuledger.models.text.durations import DAY

Verdict = Literal["go on", "stop", "wait", "nothing to compare"]
# The chances of stopping a version that is no worse, and of passing one that fails `BAD` times as often.
FALSE_STOP, FALSE_PASS = 0.01, 0.05
BAD = 2
# Stopping weighs several degrees of badness, so that a disaster takes few failures.
_RATIOS = np.array([BAD, 4, 8, 16, 32])
# A host counts once in this time on each version, or one lemon would decide.
_ROUND = 28 * DAY
_SPELL = ("stratum", "host", "is_new", "round")


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    # The failures that the test counted, and how many of them would fall on the new version by chance.
    failures: int
    expected_failures: float
    other_failures: int
    # For `wait`: the mean time to `go on` if the version is no worse. None if no failure gives a rate.
    more_host_days: float | None
    more_days: float | None


def judge(spans: pl.DataFrame, failures: pl.DataFrame) -> Judgement:
    """The verdict on the new version.

    Both have `stratum`, `host` and `is_new`. Spans of service have `start` and `end`, and failures have `at`
    and `is_driver`. Times are seconds. Only hosts of one stratum are compared.
    """
    begun = spans.filter("is_new").group_by("stratum").agg(begun=pl.col("start").min())
    start, end, number = pl.col("start"), pl.col("end"), pl.col("round")
    spans = (
        spans.join(begun, on="stratum")
        .with_columns(pl.col("start", "end") - pl.col("begun"))
        .with_columns(round=pl.int_ranges(_round_of(start), _round_of(end) + 1))
        .explode("round")
        .with_columns(start=start.clip(number * _ROUND), end=end.clip(None, (number + 1) * _ROUND))
        .filter(start < end)
    )
    failures = (
        failures.join(begun, on="stratum")
        .with_columns(at=pl.col("at") - pl.col("begun"))
        .with_columns(round=_round_of(pl.col("at")))
    )
    at_risk, firsts = _first_failures(spans, failures)
    any_cause = _with_shares(at_risk, firsts)
    of_driver = _with_shares(*_first_failures(spans, failures.filter("is_driver")))
    evidence = _log_likelihood_ratios(any_cause)
    against = np.concatenate([evidence, _log_likelihood_ratios(of_driver)])
    lacking = evidence[0] - log(FALSE_PASS)
    sizes = _present_sizes(spans, at_risk, firsts)
    verdict: Verdict = "wait" if len(sizes) else "nothing to compare"
    if np.logaddexp.reduce(against) - log(len(against)) >= -log(FALSE_STOP):
        verdict = "stop"
    elif lacking <= 0:
        verdict = "go on"
    # What a failure adds to the evidence for a sound version, on average, times the failures of a day.
    daily = sum(
        rate * DAY * (new + old) * (log1p((BAD - 1) * new / (new + old)) - new / (new + old) * log(BAD))
        for new, old, rate in sizes.iter_rows()
    )
    days = float(lacking / daily) if verdict == "wait" and daily else None
    own = int(any_cause["is_new"].sum())
    return Judgement(
        verdict=verdict,
        failures=own,
        expected_failures=float(any_cause["share"].sum()),
        other_failures=len(any_cause) - own,
        more_host_days=days and days * int(sizes["new"].sum()),
        more_days=days,
    )


def _round_of(seconds: pl.Expr) -> pl.Expr:
    return (seconds // _ROUND).cast(pl.Int64)


def _first_failures(spans: pl.DataFrame, failures: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The spans up to each spell's first failure, and those failures."""
    firsts = failures.group_by(_SPELL).agg(pl.col("at").min())
    cut = spans.join(firsts, on=_SPELL, how="left").with_columns(end=pl.min_horizontal("end", "at"))
    return cut.filter(pl.col("start") < pl.col("end")), firsts


def _with_shares(at_risk: pl.DataFrame, firsts: pl.DataFrame) -> pl.DataFrame:
    """The failures that could have fallen on either side, each with the new version's share of the hosts."""
    steps = pl.concat(
        at_risk.select("stratum", "is_new", at=edge, step=pl.lit(step))
        for edge, step in (("start", 1), ("end", -1))
    )
    step, is_new = pl.col("step"), pl.col("is_new")
    counts = (
        steps.group_by("stratum", "at")
        .agg(new=step.filter(is_new).sum(), hosts=step.sum())
        .sort("at")
        .with_columns(pl.col("new", "hosts").cum_sum().over("stratum"))
    )
    # The spans of the hosts that failed have just ended, so they are put back.
    moment = ("stratum", "at")
    share = (pl.col("new") + is_new.sum().over(moment)) / (pl.col("hosts") + pl.len().over(moment))
    return (
        firsts.sort("at")
        .join_asof(counts, on="at", by="stratum", check_sortedness=False)
        .select("is_new", share=share)
        .filter(pl.col("share").is_between(0, 1, closed="none"))
    )


def _log_likelihood_ratios(failures: pl.DataFrame) -> np.ndarray:
    """How much likelier the failures are at each of the ratios than at 1."""
    by_chance = np.log1p(np.outer(_RATIOS - 1, failures["share"].to_numpy())).sum(axis=1)
    return np.asarray(int(failures["is_new"].sum()) * np.log(_RATIOS) - by_chance)


def _present_sizes(spans: pl.DataFrame, at_risk: pl.DataFrame, firsts: pl.DataFrame) -> pl.DataFrame:
    """For each stratum that has both sides on its last day, their hosts and the others' failures a second."""
    is_new, end = pl.col("is_new"), pl.col("end")
    sizes = (
        spans.filter(end > end.max().over("stratum") - DAY)
        .group_by("stratum", "host")
        .agg(is_new.sort_by("end").last())
        .group_by("stratum")
        .agg(new=is_new.sum(), old=(~is_new).sum())
        .filter(pl.col("new") > 0, pl.col("old") > 0)
    )
    seconds = at_risk.filter(~is_new).group_by("stratum").agg(seconds=(end - pl.col("start")).sum())
    counts = firsts.filter(~is_new).group_by("stratum").len()
    return (
        sizes.join(seconds, on="stratum", how="left")
        .join(counts, on="stratum", how="left")
        .select("new", "old", rate=(pl.col("len") / pl.col("seconds")).fill_null(0))
    )
