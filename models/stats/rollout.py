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
# Hosts are compared with those that failed as often in so many rounds before, since a version often
# goes to the sick ones first.
_PAST_ROUNDS = 3
# The driver's fault on so many hosts at once, all of them on the new version, counts host by host.
_DISASTER_HOSTS = 4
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


def judge(spans: pl.DataFrame, watched: pl.DataFrame, failures: pl.DataFrame) -> Judgement:
    """The verdict on the new version.

    All have `stratum`, `host` and `is_new`. Spans of service have `start` and `end`; `watched` are the parts
    of the new version's in which a GPU's fault would have been seen. Failures have `failure_id`, `is_driver`
    and `at`, which those that came together share. One whose `is_new` is null only tells of its host's past.
    Times are seconds. Only hosts of one stratum, and with as many past failures, are compared.
    """
    begun = spans.filter("is_new").group_by("stratum").agg(begun=pl.col("start").min())
    spans, watched = _in_rounds(spans, begun), _in_rounds(watched, begun)
    past = (
        _independent(failures)
        .join(begun, on="stratum")
        # Just before, while the hosts that failed with it were still in service.
        .with_columns(at=pl.col("at") - pl.col("begun") - 0.001)
        .with_columns(round=_round_of(pl.col("at")))
    )
    failures = past.drop_nulls("is_new")
    peers = _peers(spans, failures, past)
    spans, watched, failures = (
        each.join(peers, on=_SPELL).with_columns(model="stratum", stratum="peers")
        for each in (spans, watched, failures)
    )
    at_risk, firsts = _first_failures(spans, failures)
    any_cause = _with_shares(at_risk, firsts)
    of_driver = _with_shares(*_first_failures(spans, failures.filter("is_driver")))
    # Time in which nothing was looking is no evidence for the version.
    seen = pl.concat([spans.filter(~pl.col("is_new")), watched])
    evidence = _log_likelihood_ratios(_with_shares(*_first_failures(seen, failures)))
    against = np.concatenate([_log_likelihood_ratios(any_cause), _log_likelihood_ratios(of_driver)])
    lacking = evidence[0] - log(FALSE_PASS)
    sizes = _present_sizes(seen, at_risk, firsts)
    verdict: Verdict = "wait" if len(_present_sizes(spans, at_risk, firsts)) else "nothing to compare"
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


def _in_rounds(spans: pl.DataFrame, begun: pl.DataFrame) -> pl.DataFrame:
    """The spans, timed from their stratum's first new host, and cut where a round ends."""
    start, end, number = pl.col("start"), pl.col("end"), pl.col("round")
    return (
        spans.join(begun, on="stratum")
        .with_columns(pl.col("start", "end") - pl.col("begun"))
        .with_columns(round=pl.int_ranges(_round_of(start), _round_of(end) + 1))
        .explode("round")
        .with_columns(start=start.clip(number * _ROUND), end=end.clip(None, (number + 1) * _ROUND))
        .filter(start < end)
    )


def _independent(failures: pl.DataFrame) -> pl.DataFrame:
    """One of each set of failures that came together. Ids are hashes, so the lowest is drawn by lot."""
    together, is_driver, is_new = ("stratum", "at"), pl.col("is_driver"), pl.col("is_new")
    is_disaster = (is_driver.sum() >= _DISASTER_HOSTS) & is_new.filter(is_driver).fill_null(False).all()
    is_drawn = pl.col("failure_id") == pl.col("failure_id").min()
    return failures.filter(is_drawn.over(together) | (is_driver & is_disaster.over(together)))


def _peers(spans: pl.DataFrame, failures: pl.DataFrame, past: pl.DataFrame) -> pl.DataFrame:
    """Each spell's `peers`: a number for its stratum and the count of its host's recent failures."""
    starts = pl.concat([spans.select(*_SPELL, "start"), failures.select(*_SPELL, start="at")])
    is_recent = pl.col("at").is_between((pl.col("round") - _PAST_ROUNDS) * _ROUND, "start", closed="left")
    return (
        starts.group_by(_SPELL)
        .agg(pl.col("start").min())
        .join(past.select("stratum", "host", "at"), on=("stratum", "host"), how="left")
        .with_columns(is_recent=is_recent)
        .group_by(_SPELL)
        .agg(recent=pl.col("is_recent").sum())
        .select(*_SPELL, peers=pl.struct("stratum", "recent").rank("dense"))
    )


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
        spans.filter(end > end.max().over("model") - DAY)
        .sort("end")
        .unique(("model", "host"), keep="last")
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
