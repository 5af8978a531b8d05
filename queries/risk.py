"""Which hosts are likeliest to fail in the next 7 days, and why."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from gpuledger.models.stats.risk.hazard import Assessment, assess
from gpuledger.models.stats.risk.history import TERMS, Floats
from gpuledger.models.text.durations import format_duration
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_history import ClusterHistory, clusters_in, in_days, load_histories
from gpuledger.queries.scope import Row, Scope, cluster_spans

REASONS_GIVEN = 3
# A sign that adds less than this share of a host's hazard is not worth naming.
LEAST_SHARE_NAMED = 0.05
UNWATCHED = "Unknown: no node states, outages, kernel logs or metrics cover this host"
_NOUNS = {
    "failure": "failure",
    "shared_failure": "shared outage",
    "warning": "warning",
    "failed_check": "failed check",
    "job_failure": "unexplained job failure",
}


@dataclass(frozen=True)
class HostRisk:
    cluster: str
    host: str
    # None when no source would have shown a failure.
    score: float | None
    reasons: list[str]
    # For a host that is down, the score is that of coming back now.
    is_down: bool
    pool: str | None


@dataclass(frozen=True)
class _Grounds:
    """What one cluster's scores rest on."""

    assessment: Assessment
    as_of: datetime
    # One row per host and sign that still counts, by host: how many, and the last one's time and reason.
    tallies: pl.DataFrame
    first_tally: list[int]

    def reasons(self, number: int) -> list[str]:
        first, last = self.first_tally[number : number + 2]
        signs = {row["sign"]: row for row in self.tallies.slice(first, last - first).to_dicts()}
        return _reasons(
            self.assessment.contributions[number], signs, self.assessment.down[number], self.as_of
        )


class Ranking:
    """Hosts, worst first. Wording a host's reasons costs more than scoring it, so that waits until asked."""

    def __init__(self, rows: list[Row], grounds: dict[str, _Grounds]) -> None:
        # HostRisk's fields less the reasons, and the host's number in its cluster.
        self.rows = rows
        self._grounds = grounds

    def reasons(self, row: Mapping[str, Any]) -> list[str]:
        return [UNWATCHED] if row["score"] is None else self._grounds[row["cluster"]].reasons(row["number"])

    def risks(self) -> list[HostRisk]:
        return [
            HostRisk(
                row["cluster"], row["host"], row["score"], self.reasons(row), row["is_down"], row["pool"]
            )
            for row in self.rows
        ]


def host_risks(ledger: Ledger, scope: Scope) -> list[HostRisk]:
    return rank_hosts(ledger, scope).risks()


def rank_hosts(ledger: Ledger, scope: Scope) -> Ranking:
    """From what was known before `scope.until`; by default, from everything."""
    if scope.until:
        newest = as_of = dict.fromkeys(clusters_in(ledger, scope), scope.until)
    else:
        newest = {cluster: last for cluster, (_, last) in cluster_spans(ledger, scope).items()}
        as_of = {cluster: last + timedelta(microseconds=1) for cluster, last in newest.items()}
    scored, grounds = [], {}
    for past in load_histories(ledger, as_of):
        (assessment,) = assess(past.history, [in_days(past.until)])
        grounds[past.cluster] = _grounds(past, assessment)
        scored.append(_scored(past, assessment, retired_before=newest[past.cluster]))
    if not scored:
        return Ranking([], {})
    hosts = pl.concat(scored).filter(scope.pool is None or pl.col("pool") == scope.pool)
    order = hosts.sort("score", "cluster", "host", descending=[True, False, False], nulls_last=True)
    return Ranking(order.to_dicts(), grounds)


def _scored(past: ClusterHistory, assessment: Assessment, retired_before: datetime) -> pl.DataFrame:
    is_watched = past.history.watched_from <= assessment.moment
    columns = {
        "cluster": pl.Series([past.cluster] * len(past.hosts), dtype=pl.String),
        "score": pl.Series(np.where(is_watched, assessment.chances, np.nan), nan_to_null=True),
        "is_down": assessment.down,
        **{name: past.hosts[name] for name in ("host", "pool", "number")},
    }
    return pl.DataFrame(columns).filter(past.history.retired_at >= in_days(retired_before))


def _grounds(past: ClusterHistory, assessment: Assessment) -> _Grounds:
    tallies = (
        past.signs.lazy()
        .filter(pl.col("forgotten_at").is_null(), pl.col("sign").is_in(["repair", *_NOUNS]))
        .group_by("number", "sign")
        .agg(pl.len(), pl.last("occurred_at", "reason"))
        .sort("number")
        .collect()
    )
    first = np.searchsorted(tallies["number"].to_numpy(), np.arange(len(past.hosts) + 1))
    return _Grounds(assessment, past.until, tallies, first.tolist())


def _reasons(contributions: Floats, signs: dict[str, Row], is_down: bool, as_of: datetime) -> list[str]:
    added: dict[str, float] = defaultdict(float)
    for index in np.flatnonzero(contributions):
        sign = TERMS[index].sign
        added["failure" if sign.startswith("family:") else sign] += contributions[index]
    least = LEAST_SHARE_NAMED * sum(added.values())
    reasons = []
    for sign in sorted(added, key=lambda sign: -added[sign]):
        if sign == "repair" and is_down:
            reasons.append("Out of service now; scored as if it came back today")
        elif sign != "in_service" and added[sign] >= least:
            reasons.append(_describe(sign, signs[sign], as_of))
    quiet = (
        "Its past failures are too old to matter" if "failure" in signs else "No failure of its own on record"
    )
    return reasons[:REASONS_GIVEN] or [quiet]


def _describe(sign: str, tally: Row, as_of: datetime) -> str:
    age = format_duration((as_of - tally["occurred_at"]).total_seconds())
    if sign == "repair":
        return f"Came back from repair {age} ago"
    detail = f" ({tally['reason']})" if tally["reason"] else ""
    what = f"{tally['len']} {_NOUNS[sign]}s, the last" if tally["len"] > 1 else f"1 {_NOUNS[sign]}"
    return f"{what} {age} ago{detail}"
