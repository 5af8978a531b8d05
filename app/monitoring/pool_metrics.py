"""A cluster's figures by pool and cause.

They have names of their own: as more labels on the cluster's metrics, a sum over one would count twice.
"""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from gpuledger.models.exclusion.health import Health, HostHealth
from gpuledger.queries.drains import drain_times_by
from gpuledger.queries.headlines import Headlines
from gpuledger.queries.job_success import job_success_by
from gpuledger.queries.reliability.slo import slo_status

POOL_MEANINGS = {
    "pool_slo_ratio": "slo_ratio of one pool.",
    "pool_slo_best_case_ratio": "slo_best_case_ratio of one pool.",
    "pool_slo_coverage_ratio": "slo_coverage_ratio of one pool.",
    "pool_slo_met": "slo_met of one pool.",
    "pool_down_host_seconds": "Host time that was down in the window, by cause.",
    "pool_failed_attempts": "Job attempts that failed in the window, by cause.",
    "pool_lost_gpu_seconds": "GPU time that those attempts lost.",
    "pool_drain_seconds": "drain_seconds of one pool.",
    "pool_hosts": "The pool's hosts in each state of health.",
    "pool_excluded_hosts": "The pool's hosts on the exclusion list.",
}
Sample = tuple[str, float | None, dict[str, str]]


def pool_samples(figures: Headlines, hosts: list[HostHealth], listed: list[HostHealth]) -> Iterator[Sample]:
    """The samples of a cluster, over the period of its headlines. `hosts` are those that count."""
    ledger, period = figures.ledger, figures.job_scope
    for slo in slo_status(ledger, period, figures.targets, figures.window, "pool"):
        labels = {"pool": slo.group, "objective": str(slo.objective)}
        yield "pool_slo_ratio", slo.value, labels
        yield "pool_slo_best_case_ratio", slo.best_case_value, labels
        yield "pool_slo_coverage_ratio", slo.coverage, labels
        yield "pool_slo_met", {"met": 1, "missed": 0}.get(slo.verdict), labels
        # As for the cluster's budget: where little was seen, no downtime would read as good news.
        if slo.objective == "availability" and slo.status != "unknown":
            for cause, seconds in slo.spent_by_cause.items():
                yield "pool_down_host_seconds", seconds, {"pool": slo.group, "cause": cause}
    for jobs in job_success_by(ledger, period, "pool"):
        for total in jobs.causes:
            labels, hours = {"pool": jobs.group, "cause": total.cause}, total.lost_gpu_hours
            yield "pool_failed_attempts", total.attempts, labels
            yield "pool_lost_gpu_seconds", None if hours is None else hours * 3600, labels
    for drains in drain_times_by(ledger, period, "pool"):
        for mark in ("50", "90", "99"):
            labels = {"pool": drains.group, "percentile": mark}
            yield "pool_drain_seconds", getattr(drains, f"p{mark}_seconds"), labels
    healths = Counter((each.pool or "unknown", each.health) for each in hosts)
    pools = sorted({pool for pool, _ in healths})
    for pool in pools:
        for health in get_args(Health):
            yield "pool_hosts", healths[pool, health], {"pool": pool, "health": health}
    excluded = Counter(each.pool or "unknown" for each in listed)
    for pool in sorted({*pools, *excluded}):
        yield "pool_excluded_hosts", excluded[pool], {"pool": pool}
