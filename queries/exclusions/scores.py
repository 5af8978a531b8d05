"""Risk as the exclusion policy sees it: at each midnight UTC, so that a list holds still between them."""

from datetime import UTC, datetime, time, timedelta

import numpy as np

from gpuledger.models.exclusion.history import Score
from gpuledger.models.exclusion.selection import Group
from gpuledger.models.stats.risk.hazard import assess
from gpuledger.models.stats.risk.history import TERMS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_history import in_days, load_histories
from gpuledger.queries.risk import rank_hosts
from gpuledger.queries.scope import Scope

_IS_REPAIR = np.array([term.sign == "repair" for term in TERMS])


def add_scores(ledger: Ledger, groups: list[Group], since: datetime, until: datetime) -> None:
    """Give hosts the daily scores that reach their policy's threshold, and so none by default."""
    last = datetime.combine(until.astimezone(UTC).date(), time(), UTC)
    midnights = [last - timedelta(days=days) for days in reversed(range((last - since).days + 1))]
    judged = {
        (host.cluster, host.host): (host, threshold)
        for group in groups
        if (threshold := group.policy.risk_above)
        for host in group.hosts
    }
    clusters = sorted({cluster for cluster, _ in judged}) if midnights else []
    for past in load_histories(ledger, dict.fromkeys(clusters, last)):
        hosts = [judged.get((past.cluster, name), (None, np.inf)) for name in past.hosts["host"]]
        thresholds = np.array([threshold for _, threshold in hosts])
        for at, seen in zip(midnights, assess(past.history, list(map(in_days, midnights))), strict=True):
            # A host that is out is scored as if just repaired, which would let our own drain prolong itself.
            hazards = np.where(np.outer(seen.down, _IS_REPAIR), 0, seen.contributions).sum(axis=1)
            chances = -np.expm1(-hazards)
            for number in np.flatnonzero(seen.in_service & (chances >= thresholds)):
                if host := hosts[number][0]:
                    host.scores = [*host.scores, Score(at, float(chances[number]))]


def explain_scores(ledger: Ledger, groups: list[Group]) -> None:
    """Gives each host's latest score the ranking's reasons."""
    latest = {
        (host.cluster, host.host): host.scores[-1] for each in groups for host in each.hosts if host.scores
    }
    for cluster, at in {(cluster, score.at) for (cluster, _), score in latest.items()}:
        ranking = rank_hosts(ledger, Scope(cluster, until=at, is_gpu_only=False))
        for row in ranking.rows:
            if (score := latest.get((cluster, row["host"]))) and score.at == at:
                score.reasons.extend(ranking.reasons(row))
