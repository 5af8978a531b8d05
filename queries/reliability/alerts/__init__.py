"""What someone should be told about now."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpuledger.models.exclusion.listing import Freshness
from gpuledger.models.settings import Settings
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_time
from gpuledger.queries.doctor.sources import sources
from gpuledger.queries.exclusions import assess
from gpuledger.queries.exclusions.freshness import freshness, lags
from gpuledger.queries.headlines import Headlines, headlines
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.alerts.alert import DATA_STALE, NEARLY_DUE, SEVERITIES, SOURCE_STALE, Alert
from gpuledger.queries.reliability.alerts.hosts import flagged, held_by_us, looping, overdue_drains, unhealthy
from gpuledger.queries.reliability.alerts.objectives import budget_burn, unknown_failures
from gpuledger.queries.scope import Scope, hosts_left_out


@dataclass(frozen=True)
class Alerts:
    firing: list[Alert]
    clusters: list[str]
    # Their hosts were not judged, so what fired for them before is not known to be over.
    stale_clusters: list[str]


def current_alerts(ledger: Ledger, settings: Settings, now: datetime) -> Alerts:
    """The alerts, most severe first. Old data raises none about a host, whenever it was loaded."""
    ages = freshness(ledger, now, settings.exclusion.max_age)
    found, unfit = list(_collection(ledger, ages, now)), set[tuple[str, str]]()
    for age in ages:
        if age.newest_at and not age.is_stale:
            scope = Scope(age.cluster, until=now, is_gpu_only=not settings.slo.all_hosts)
            for slo in cluster_headlines(ledger, settings, age.cluster, now).objectives:
                found += budget_burn(slo, age.cluster, settings, now)
                found += unknown_failures(ledger, slo, age.cluster, settings, now)
            for rule in (overdue_drains, looping, flagged):
                found += rule(ledger, scope, settings, now)
            assessment = assess(ledger, scope, settings)
            found += unhealthy(ledger, scope, assessment, settings, now)
            unfit |= {(each.cluster, each.host) for each in assessment.in_fleet() if each.health == "unfit"}
    left_out = hosts_left_out(ledger, Scope(until=now, is_gpu_only=not settings.slo.all_hosts))
    # The list and `apply` keep out hosts without GPUs too, and none may stay out for good unnoticed.
    left_out -= unfit | held_by_us(ledger, Scope(until=now), now) if left_out else set()
    found = [each for each in found if (each.cluster, each.host) not in left_out]
    pools = {(row["cluster"], row["host"]): row["pool"] for row in ledger.rows("select * from hosts")}
    firing = [_owned(replace(each, pool=pools.get((each.cluster, each.host))), settings) for each in found]
    firing.sort(key=lambda each: (SEVERITIES.index(each.severity), each.name, each.cluster, each.host or ""))
    return Alerts(firing, [age.cluster for age in ages], [age.cluster for age in ages if age.is_stale])


def cluster_headlines(ledger: Ledger, settings: Settings, cluster: str, now: datetime) -> Headlines:
    """The headlines of the objectives' window that ends with the cluster's newest data."""
    scope = Scope(cluster, is_gpu_only=not settings.slo.all_hosts).with_checkpoints(settings.advice)
    return headlines(ledger, scope, settings.slo, now=now)


def _owned(alert: Alert, settings: Settings) -> Alert:
    owners = settings.alerts.owners
    keys = (alert.name, alert.pool, alert.cluster)
    return replace(alert, owner=next((owners[key] for key in keys if key in owners), settings.alerts.owner))


def _collection(ledger: Ledger, ages: list[Freshness], now: datetime) -> Iterator[Alert]:
    for age in ages:
        if age.is_stale:
            summary = f"{age.complaint}. Exclusion lists are not being renewed."
            yield Alert(DATA_STALE, "critical", age.cluster, summary)
        elif age.newest_at and (age.age_seconds or 0) >= NEARLY_DUE * age.max_age_seconds:
            summary = f"The data of cluster {age.cluster} ends at {format_time(age.newest_at)}."
            deadline_at = age.newest_at + timedelta(seconds=age.max_age_seconds)
            yield Alert(DATA_STALE, "warning", age.cluster, summary, deadline_at=deadline_at)
    for lag in lags(ledger, now, ages):
        yield Alert(SOURCE_STALE, "warning", lag.cluster, lag.note, subject=f"{lag.subject} data")
    for source in sources(ledger, now, None):
        if source.status in ("failed", "stale"):
            why = source.error or f"It was last read {format_duration(source.since_read_seconds)} ago."
            summary = f"{source.source} is not being collected. {why}"
            cluster = source.cluster if any(age.cluster == source.cluster for age in ages) else ""
            yield Alert(SOURCE_STALE, "warning", cluster, summary, subject=source.source)
