"""Which hosts are likeliest to fail in the next 7 days, and why."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from gpuledger.models.durations import format_duration
from gpuledger.models.risk.hazard import assess
from gpuledger.models.risk.history import TERMS, Floats
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.risk_history import clusters_in, in_days, load_history
from gpuledger.queries.scope import Row, Scope, data_span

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


def host_risks(ledger: Ledger, scope: Scope) -> list[HostRisk]:
    """Worst first, from what was known before `scope.until`; by default, from everything."""
    risks = []
    for cluster in clusters_in(ledger, scope):
        _, newest = data_span(ledger, replace(scope, cluster=cluster))
        if newest:
            as_of = scope.until or newest + timedelta(microseconds=1)
            own = _cluster_risks(ledger, cluster, as_of, retired_before=newest)
            risks += [risk for risk in own if scope.pool in (None, risk.pool)]
    return sorted(risks, key=lambda risk: (risk.score is None, -(risk.score or 0), risk.cluster, risk.host))


def _cluster_risks(ledger: Ledger, cluster: str, as_of: datetime, retired_before: datetime) -> list[HostRisk]:
    past = load_history(ledger, cluster, as_of)
    (assessment,) = assess(past.history, [in_days(as_of)])
    signs: dict[int, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for sign in past.signs.iter_rows(named=True):
        if sign["forgotten_at"] is None:
            signs[sign["number"]][sign["sign"]].append(sign)
    risks = []
    for host, chance in zip(past.hosts.iter_rows(named=True), assessment.chances, strict=True):
        number = host["number"]
        if host["in_service_to"] and host["in_service_to"] < retired_before:
            continue
        is_down = bool(assessment.down[number])
        is_watched = host["watched_from"] is not None and host["watched_from"] <= as_of
        reasons = (
            _reasons(assessment.contributions[number], signs[number], is_down, as_of)
            if is_watched
            else [UNWATCHED]
        )
        risks.append(
            HostRisk(
                cluster, host["host"], float(chance) if is_watched else None, reasons, is_down, host["pool"]
            )
        )
    return risks


def _reasons(contributions: Floats, signs: dict[str, list[Row]], is_down: bool, as_of: datetime) -> list[str]:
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
        "Its past failures are too old to matter" if signs["failure"] else "No failure of its own on record"
    )
    return reasons[:REASONS_GIVEN] or [quiet]


def _describe(sign: str, rows: list[Row], as_of: datetime) -> str:
    age = format_duration((as_of - rows[-1]["occurred_at"]).total_seconds())
    if sign == "repair":
        return f"Came back from repair {age} ago"
    detail = f" ({rows[-1]['reason']})" if rows[-1]["reason"] else ""
    what = f"{len(rows)} {_NOUNS[sign]}s, the last" if len(rows) > 1 else f"1 {_NOUNS[sign]}"
    return f"{what} {age} ago{detail}"
