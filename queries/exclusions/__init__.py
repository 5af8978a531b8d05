"""Which hosts to keep work off. Nothing here writes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from gpuledger.models.exclusion.claims import RISK_HOLD, lookback_of
from gpuledger.models.exclusion.history import HostHistory
from gpuledger.models.exclusion.listing import Capacity, ExclusionList
from gpuledger.models.exclusion.selection import Entry, decide, groups_of
from gpuledger.models.exports.names import Scheduler
from gpuledger.models.settings.exclusion import ExclusionSettings, Pin
from gpuledger.models.stats.statistics import share
from gpuledger.queries.exclusions.freshness import freshness, lags
from gpuledger.queries.exclusions.history import recent_histories
from gpuledger.queries.exclusions.scores import add_scores, explain_scores
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_history import clusters_in
from gpuledger.queries.scope import Scope, data_span

Host = TypeVar("Host")


def exclusion_list(
    ledger: Ledger, scope: Scope, settings: ExclusionSettings, workload_class: str | None = None
) -> ExclusionList:
    """The list as of `scope.until`, or else of the newest data. Call `require_fresh` before acting on it.

    A pool's list is its part of the cluster's, so that the two never disagree.
    """
    lookback = lookback_of([settings.policy_for(pool, workload_class) for pool in (None, *settings.pools)])
    now = data_span(ledger, scope)[1] or datetime.now(UTC)
    clusters = clusters_in(ledger, scope)
    hosts = recent_histories(ledger, clusters, now, lookback)
    pins, notes = _pinned(hosts, [pin for pin in settings.pin if pin.cluster in (None, *clusters)], now)
    groups = groups_of(hosts, settings, workload_class)
    add_scores(ledger, groups, now - RISK_HOLD, now)
    explain_scores(ledger, groups)
    decisions = [decide(group, pins, now) for group in groups]
    fleet = [host for host in hosts if scope.pool in (None, host.pool) and host.is_current(now)]
    other_pools = {(host.cluster, host.host) for host in hosts if scope.pool not in (None, host.pool)}
    entries = [each for own, _ in decisions for each in own if (each.cluster, each.host) not in other_pools]
    ages = [each for each in freshness(ledger, now, settings.max_age) if each.cluster in clusters]
    return ExclusionList(
        as_of=now,
        clusters=clusters,
        pool=scope.pool,
        workload_class=workload_class,
        hosts=entries,
        left_out=[
            each for _, own in decisions for each in own if (each.cluster, each.host) not in other_pools
        ],
        capacity=_capacity(entries, fleet),
        freshness=ages,
        notes=notes + _unknown_pools(ledger, settings) + [lag.note for lag in lags(ledger, now, ages)],
    )


def narrowed_to(ledger: Ledger, scope: Scope, scheduler: Scheduler | None) -> Scope:
    """The scope, narrowed to one cluster if the other scheduler runs all the rest."""
    if scheduler not in ("slurm", "k8s"):
        return scope
    rows = ledger.rows(
        "select cluster from schedulers group by all having not bool_or(scheduler = $scheduler)",
        scheduler=scheduler,
    )
    left = set(clusters_in(ledger, scope)) - {row["cluster"] for row in rows}
    return replace(scope, cluster=left.pop()) if len(left) == 1 else scope


def hosts_named(hosts: Iterable[tuple[str, Host]], names: Iterable[str]) -> dict[str, list[Host]]:
    """The hosts that each name means.

    By the exact name, else in any letter case, else where one of the two leaves out the domain.
    """
    index = defaultdict(list)
    for name, host in hosts:
        for key in (("exact", name), ("lower", name.lower()), ("short", name.lower().partition(".")[0])):
            index[key].append(host)
    return {
        name: index["exact", name]
        or index["lower", name.lower()]
        or index["short", name.lower()]
        or index["lower", name.lower().partition(".")[0]]
        for name in names
    }


def _pinned(
    hosts: list[HostHistory], pins: list[Pin], now: datetime
) -> tuple[dict[HostHistory, Pin], list[str]]:
    """Each pinned host's pin, and notes on unknown names. Of two pins, the later in the file holds."""
    if not pins:
        return {}, []
    pinned: dict[HostHistory, Pin] = {}
    notes = []
    named = hosts_named(((host.host, host) for host in hosts), (name for pin in pins for name in pin.hosts))
    for pin in pins:
        for name in pin.hosts if pin.until is None or now < pin.until else ():
            matches = [host for host in named[name] if pin.cluster in (None, host.cluster)]
            pinned |= dict.fromkeys(matches, pin)
            if not matches:
                notes.append(f"The pinned host {name} is not in this list's clusters. Check its spelling.")
    return pinned, notes


def _unknown_pools(ledger: Ledger, settings: ExclusionSettings) -> list[str]:
    known = {row["pool"] for row in ledger.rows("select distinct pool from hosts")}
    return [
        f"No host is in the pool of [exclusion.pools.{pool}]. Check its spelling."
        for pool in settings.pools
        if pool not in known
    ]


def _capacity(entries: list[Entry], fleet: list[HostHistory]) -> Capacity:
    counts = [entry.gpus for entry in entries]
    gpus = None if None in counts else sum(filter(None, counts))
    is_fleet_known = gpus is not None and all(host.gpus is not None for host in fleet)
    return Capacity(
        hosts=len(entries),
        fleet_hosts=len(fleet),
        host_share=share(len(entries), len(fleet)),
        gpus=gpus,
        gpu_share=share(gpus or 0, sum(host.gpus or 0 for host in fleet)) if is_fleet_known else None,
    )
