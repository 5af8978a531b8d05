"""Which hosts are likeliest to fail in the next 7 days, and why."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from gpuledger.models.stats.risk.hazard import Assessment, assess_once
from gpuledger.models.stats.risk.history import SIGNS, TERMS, Flags, Floats
from gpuledger.models.text.durations import DAY, format_duration
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_fits import fitted_histories
from gpuledger.queries.reliability.risk_history import (
    ClusterHistory,
    clusters_in,
    in_days,
    just_after,
)
from gpuledger.queries.scope import Row, Scope, cluster_spans, hosts_left_out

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
# By host number and sign: how many still count, and the last one's time and reason.
_Tallies = dict[int, dict[str, Row]]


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


class Ranking:
    """Hosts, worst first. Wording a host's reasons costs more than scoring it, so that waits until asked."""

    def __init__(self, rows: list[Row], clusters: dict[str, tuple[ClusterHistory, Assessment]]) -> None:
        # HostRisk's fields less the reasons, and the host's number in its cluster.
        self.rows = rows
        self._clusters = clusters

    def reasons(self, row: Mapping[str, Any]) -> list[str]:
        signs = self._clusters[row["cluster"]][0].signs
        return self._reasons(row, _tallies(signs.filter(signs["number"] == row["number"])))

    def risks(self) -> list[HostRisk]:
        tallies = {cluster: _tallies(past.signs) for cluster, (past, _) in self._clusters.items()}
        return [
            HostRisk(
                reasons=self._reasons(row, tallies[row["cluster"]]),
                **{name: value for name, value in row.items() if name != "number"},
            )
            for row in self.rows
        ]

    def _reasons(self, row: Mapping[str, Any], tallies: _Tallies) -> list[str]:
        if row["score"] is None:
            return [UNWATCHED]
        (past, assessment), number = self._clusters[row["cluster"]], row["number"]
        reasons = _reasons(assessment.contributions[number], tallies[number], row["is_down"], past.until)
        if (unseen := (assessment.moment - assessment.last_seen[number]) * DAY) >= DAY:
            reasons.insert(0, f"Not monitored for the last {format_duration(unseen)}")
        return reasons[:REASONS_GIVEN]


def host_risks(ledger: Ledger, scope: Scope) -> list[HostRisk]:
    return rank_hosts(ledger, scope).risks()


def rank_hosts(ledger: Ledger, scope: Scope) -> Ranking:
    """The ranking, from what was known before `scope.until`; by default, from everything."""
    if scope.until:
        newest = as_of = dict.fromkeys(clusters_in(ledger, scope), scope.until)
    else:
        newest = {cluster: last for cluster, (_, last) in cluster_spans(ledger, scope).items()}
        as_of = {cluster: just_after(last) for cluster, last in newest.items()}
    clusters = {
        past.cluster: (past, assess_once(past.history, in_days(past.until), weights))
        for past, _, weights in fitted_histories(ledger, as_of)
    }
    if not clusters:
        return Ranking([], {})
    columns = [_columns(*each, retired_before=newest[cluster]) for cluster, each in clusters.items()]
    hosts = (
        pl.concat(past.hosts for past, _ in clusters.values())
        .with_columns(
            pl.Series(name, np.concatenate([each[name] for each in columns])) for name in columns[0]
        )
        .filter(~pl.col("is_retired"), scope.pool is None or pl.col("pool") == scope.pool)
        .select("cluster", pl.col("score").fill_nan(None), "is_down", "host", "pool", "number")
        # Ties stay in order of cluster and host.
        .sort("score", descending=True, nulls_last=True, maintain_order=True)
    )
    left_out = hosts_left_out(ledger, scope)
    return Ranking(
        [row for row in hosts.to_dicts() if (row["cluster"], row["host"]) not in left_out], clusters
    )


def _columns(
    past: ClusterHistory, assessment: Assessment, retired_before: datetime
) -> dict[str, Floats | Flags]:
    return {
        "score": np.where(past.history.watched_from <= assessment.moment, assessment.chances, np.nan),
        "is_down": assessment.down,
        "is_retired": past.history.retired_at < in_days(retired_before),
    }


def _tallies(signs: pl.DataFrame) -> _Tallies:
    counted = (
        signs.lazy()
        .filter(pl.col("forgotten_at").is_null())
        .sort("occurred_at", "reason")
        .group_by("number", "sign_index")
        .agg(pl.len(), pl.last("occurred_at", "reason"))
    )
    tallies: _Tallies = defaultdict(dict)
    for row in counted.collect().iter_rows(named=True):
        tallies[row["number"]][SIGNS[row["sign_index"]]] = row
    return tallies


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
    return reasons or [quiet]


def _describe(sign: str, tally: Row, as_of: datetime) -> str:
    age = format_duration((as_of - tally["occurred_at"]).total_seconds())
    if sign == "repair":
        return f"Came back from repair {age} ago"
    detail = f" ({tally['reason']})" if tally["reason"] else ""
    what = f"{tally['len']} {_NOUNS[sign]}s, the last" if tally["len"] > 1 else f"1 {_NOUNS[sign]}"
    return f"{what} {age} ago{detail}"
