"""Our own figures as Prometheus metrics. A figure that is unknown has no sample."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from math import inf
from typing import get_args

from prometheus_client import Metric

from gpuledger.app.monitoring.alertmanager import labels_of
from gpuledger.app.monitoring.links import links_of
from gpuledger.app.monitoring.pool_metrics import POOL_MEANINGS, Sample, pool_samples
from gpuledger.ingest.io.exporter import Exporter
from gpuledger.models.exclusion.health import Health
from gpuledger.models.exclusion.listing import Freshness
from gpuledger.models.settings import Settings
from gpuledger.models.stats.statistics import share
from gpuledger.models.text.durations import HOUR
from gpuledger.queries.advice.flags import ACTIONS, open_flags
from gpuledger.queries.breakdown import Breakdown
from gpuledger.queries.doctor.sources import LIVE_KINDS, sources
from gpuledger.queries.drains import drain_times
from gpuledger.queries.exclusions import assess
from gpuledger.queries.exclusions.freshness import freshness
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.alerts import cluster_headlines, current_alerts
from gpuledger.queries.scope import hosts_left_out, simulated_clusters

MEANINGS = {
    "computed_timestamp_seconds": "When these figures were computed.",
    "info": "The app's address.",
    "alert": "An alert that is firing. `sent` says whether gpuledger sends it to Alertmanager itself.",
    "source_ok": "Whether the source's last reading succeeded and is recent.",
    "source_read_timestamp_seconds": "When the source was last tried.",
    "data_newest_timestamp_seconds": "The time of the cluster's newest data.",
    "data_stale": "Whether the data is too old for an exclusion list. The figures below are then absent.",
    "data_simulated": "Whether the data is simulated.",
    "slo_ratio": "Availability or job success over the window, with unknown failures as the platform's.",
    "slo_target_ratio": "The objective's target.",
    "slo_coverage_ratio": "How much of the window was observed.",
    "slo_budget_left_ratio": "The share of the error budget that is left; negative when overspent.",
    "slo_burn_rate_24h": "The budget's burn in the last 24 hours; 1 spends exactly the budget.",
    "slo_best_case_ratio": "slo_ratio without the failed attempts of unknown cause.",
    "slo_best_case_budget_left_ratio": "slo_budget_left_ratio without the failed attempts of unknown cause.",
    "slo_best_case_burn_rate_24h": "slo_burn_rate_24h without the failed attempts of unknown cause.",
    "slo_alert_burn_rate_24h": "slo_best_case_burn_rate_24h without the time that our own exclusions cost.",
    "slo_budget_spent_ratio": "The share of the error budget that each cause spent.",
    "slo_met": "1 if the objective is met and 0 if it is missed, whatever caused the unknown failures.",
    "capacity_gpu_seconds": "The GPU time of the hosts in service, over the window.",
    "gpu_seconds": "Where that time went. The parts add up to it.",
    "drain_seconds": "A percentile of the time that busy hosts took to drain, over the window.",
    "drains_open": "Drains that still wait for work to end.",
    "flags_open": "Open warnings and faults, by the action advised.",
    "hosts": "Hosts in each state of health.",
    "breaker_tripped": "Whether so many hosts turned unfit that none is drained or released.",
    "excluded_hosts": "Hosts on the exclusion list.",
    "excluded_ratio": "Their share of the cluster's hosts.",
    "excluded_over_cap_hosts": "Hosts that the cap keeps off the list.",
    "exclusion_expiry_timestamp_seconds": "When a listed host's entry expires; infinite if it does not.",
    **POOL_MEANINGS,
}


def own_metrics(ledger: Ledger, settings: Settings, now: datetime) -> list[Metric]:
    families = {name: Metric(f"gpuledger_{name}", meaning, "gauge") for name, meaning in MEANINGS.items()}
    for name, value, labels in _samples(ledger, settings, now):
        if value is not None:
            families[name].add_sample(families[name].name, labels, float(value))
    return [family for family in families.values() if family.samples]


def metrics_text(ledger: Ledger, settings: Settings, now: datetime) -> str:
    return Exporter(lambda: own_metrics(ledger, settings, now)).text()


def _samples(ledger: Ledger, settings: Settings, now: datetime) -> Iterator[Sample]:
    yield "computed_timestamp_seconds", now.timestamp(), {}
    yield "info", 1, {"app_url": settings.web.public_url}
    yield from _alerts(ledger, settings, now)
    # Files loaded once by hand would make a series each, for ever.
    for source in (each for each in sources(ledger, now, None) if each.kind in LIVE_KINDS):
        labels = {"cluster": source.cluster, "kind": source.kind, "name": source.source}
        yield "source_ok", source.status not in ("failed", "stale"), labels
        yield "source_read_timestamp_seconds", source.read_at.timestamp(), labels
    for age in freshness(ledger, now, settings.exclusion.max_age):
        cluster = {"cluster": age.cluster}
        yield "data_newest_timestamp_seconds", age.newest_at.timestamp() if age.newest_at else None, cluster
        yield "data_stale", age.is_stale, cluster
        yield "data_simulated", age.cluster in simulated_clusters(ledger), cluster
        if not age.is_stale:
            for name, value, labels in _figures(ledger, settings, age, now):
                yield name, value, cluster | labels


def _alerts(ledger: Ledger, settings: Settings, now: datetime) -> Iterator[Sample]:
    """One sample for each alert. Its summary changes too often to be a label."""
    simulated, sent = simulated_clusters(ledger), "true" if settings.alertmanager else "false"
    firing = current_alerts(ledger, settings, now).firing
    # Two alerts with the same labels are one, and a repeated series would fail the scrape.
    for alert in {(each.name, *labels_of(each, simulated).items()): each for each in firing}.values():
        labels = labels_of(alert, simulated) | links_of(alert, settings)
        yield "alert", 1, labels | {"alert": alert.name, "sent": sent}


def _figures(ledger: Ledger, settings: Settings, age: Freshness, now: datetime) -> Iterator[Sample]:
    figures = cluster_headlines(ledger, settings, age.cluster, now)
    for slo in figures.objectives if age.newest_at else ():
        objective = {"objective": str(slo.objective)}
        yield "slo_ratio", slo.value, objective
        yield "slo_target_ratio", slo.target, objective
        yield "slo_coverage_ratio", slo.coverage, objective
        if slo.status != "unknown" or slo.is_range:
            yield "slo_budget_left_ratio", slo.budget_left_share, objective
            yield "slo_best_case_budget_left_ratio", slo.best_case_budget_left_share, objective
            for cause, spent in slo.spent_by_cause.items():
                yield "slo_budget_spent_ratio", share(spent, slo.budget or 0), objective | {"cause": cause}
        yield "slo_burn_rate_24h", slo.burn_rate_24h, objective
        yield "slo_best_case_ratio", slo.best_case_value, objective
        yield "slo_best_case_burn_rate_24h", slo.best_case_burn_rate_24h, objective
        yield "slo_alert_burn_rate_24h", slo.alert_burn_rate_24h, objective
        yield "slo_met", {"met": 1, "missed": 0}.get(slo.verdict), objective
    yield from _gpu_time(figures.gpu_hours)
    drains = drain_times(ledger, figures.job_scope)
    for mark in (50, 90, 99):
        yield "drain_seconds", getattr(drains, f"p{mark}_seconds"), {"percentile": str(mark)}
    are_drains_seen = ledger.rows(
        "from coverage where cluster = $name and subject = 'drains'", name=age.cluster
    )
    yield "drains_open", drains.open if drains.open or are_drains_seen else None, {}
    scope = replace(figures.job_scope, since=None, until=now)
    left_out = {host for _, host in hosts_left_out(ledger, scope)}
    flags = open_flags(ledger, scope, settings.advice, now)
    actions = Counter(flag.action for flag in flags if flag.host not in left_out)
    is_watched = ledger.rows(
        "from coverage where cluster = $name and subject in ('kernel', 'metrics') limit 1", name=age.cluster
    )
    for action in ACTIONS if actions or is_watched else ():
        yield "flags_open", actions[action], {"action": action}
    assessment = assess(ledger, scope, settings)
    listing = assessment.listing
    hosts = [each for each in assessment.in_fleet() if each.host not in left_out]
    healths = Counter(each.health for each in hosts)
    for health in get_args(Health):
        yield "hosts", healths[health], {"health": health}
    yield "breaker_tripped", int(bool(listing.breakers)), {}
    yield "excluded_hosts", listing.capacity.hosts, {}
    yield "excluded_ratio", listing.capacity.host_share, {}
    yield "excluded_over_cap_hosts", sum(each.why == "cap" for each in listing.left_out), {}
    for entry in listing.hosts:
        labels = {"host": entry.host, "rule": entry.rule}
        yield (
            "exclusion_expiry_timestamp_seconds",
            entry.expires_at.timestamp() if entry.expires_at else inf,
            labels,
        )
    yield from pool_samples(figures, hosts, [each for each in assessment.in_fleet() if each.is_listed])


def _gpu_time(hours: Breakdown) -> Iterator[Sample]:
    """The breakdown. Without a capacity, its parts would be shares of nothing."""
    if hours.capacity_gpu_hours is None:
        return
    yield "capacity_gpu_seconds", hours.capacity_gpu_hours * HOUR, {}
    for part in (each for each in hours.parts if each.gpu_hours is not None):
        labels = {"part": part.part} | ({"cause": part.cause} if part.cause else {})
        yield "gpu_seconds", (part.gpu_hours or 0) * HOUR, labels
