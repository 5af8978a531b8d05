"""Which hosts to keep work off. Nothing here writes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from gpuledger.models.exclusion.breaker import CEILING, Breaker, breaker_limit, hosts_at_once
from gpuledger.models.exclusion.claims import RISK_HOLD, lookback_of
from gpuledger.models.exclusion.health import HostHealth, health_of
from gpuledger.models.exclusion.history import HostHistory, Sign
from gpuledger.models.exclusion.listing import Capacity, ExclusionList, Freshness, Held, Repaired
from gpuledger.models.exclusion.selection import Entry, LeftOut, decide, groups_of
from gpuledger.models.exports.names import Scheduler
from gpuledger.models.settings import Settings
from gpuledger.models.settings.exclusion import ExclusionSettings, Pin
from gpuledger.models.stats.statistics import share
from gpuledger.queries.advice.flags import overdue_warnings
from gpuledger.queries.advice.present import HOSTS
from gpuledger.queries.advice.probation import on_probation
from gpuledger.queries.domains import domain_costs, domain_notes
from gpuledger.queries.exclusions.devices import devices_at_fault
from gpuledger.queries.exclusions.freshness import lags, sightings
from gpuledger.queries.exclusions.history import recent_histories
from gpuledger.queries.exclusions.scores import add_scores, explain_scores
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_history import clusters_in
from gpuledger.queries.reliability.warning_time import HORIZON
from gpuledger.queries.scope import Scope, data_span

Host = TypeVar("Host")
REPAIR_MEMORY = timedelta(days=7)


@dataclass(frozen=True)
class Assessment:
    listing: ExclusionList
    # Every host of the listing's clusters, by cluster and name.
    hosts: dict[tuple[str, str], HostHealth]

    def in_fleet(self) -> list[HostHealth]:
        return [each for each in self.hosts.values() if each.is_in_fleet]


def exclusion_list(
    ledger: Ledger, scope: Scope, settings: Settings, workload_class: str | None = None
) -> ExclusionList:
    """Call `require_fresh` before acting on it."""
    listing = assess(ledger, scope, settings, workload_class).listing
    costs = domain_costs(ledger, listing.hosts, listing.as_of)
    devices = devices_at_fault(ledger, listing.hosts, listing.as_of)
    return replace(listing, domains=costs, devices=devices, notes=listing.notes + domain_notes(costs))


def assess(ledger: Ledger, scope: Scope, settings: Settings, workload_class: str | None = None) -> Assessment:
    """Each host's health and the list, as of `scope.until`, or else of the newest data.

    A pool's list is its part of the cluster's, so that the two never disagree.
    """
    policy = settings.exclusion
    lookback = lookback_of([policy.policy_for(pool, workload_class) for pool in (None, *policy.pools)])
    now = data_span(ledger, scope)[1] or datetime.now(UTC)
    clusters = clusters_in(ledger, scope)
    ages, seen = sightings(ledger, now, policy.max_age, clusters)
    stale_from = min((now, *filter(None, {each.fresh_until for each in seen.values()})))
    hosts = recent_histories(ledger, clusters, now, lookback, stale_from)
    warnings = _overdue_warnings(ledger, Scope(scope.cluster), settings, now)
    for host in hosts:
        host.warnings = warnings.get((host.cluster, host.host), ())
        if (until := seen[host.cluster, host.host].fresh_until) and until < now:
            host.stale_from = until
    pins, notes = _pinned(hosts, [pin for pin in policy.pin if pin.cluster in (None, *clusters)], now)
    groups = groups_of(hosts, policy, workload_class)
    add_scores(ledger, groups, now - RISK_HOLD, now)
    explain_scores(ledger, groups)
    cases: dict[tuple[str, str], Entry | LeftOut] = {}
    for listed, left_out in (decide(group, pins, now) for group in groups):
        cases |= {(each.cluster, each.host): each for each in listed}
        cases |= {(each.cluster, each.host): each for each in left_out}
    if settings.repair.require_probe:
        cases |= on_probation(ledger, scope.cluster, [host for host in hosts if host not in pins], cases, now)
    healths = {
        key: health_of(host, cases.get(key), seen[key], now)
        for host in hosts
        for key in [(host.cluster, host.host)]
    }
    shown = [case for key, case in cases.items() if scope.pool in (None, healths[key].pool)]
    entries = [case for case in shown if isinstance(case, Entry)]
    fleet = [host for host in hosts if host.is_current(now)]
    breakers = list(_breakers(ledger, fleet, healths, policy, now))
    listing = ExclusionList(
        as_of=now,
        clusters=clusters,
        pool=scope.pool,
        workload_class=workload_class,
        hosts=entries,
        left_out=[case for case in shown if isinstance(case, LeftOut)],
        capacity=_capacity(entries, [host for host in fleet if scope.pool in (None, host.pool)]),
        freshness=ages,
        notes=[
            *notes,
            *_unknown_pools(ledger, policy),
            *(lag.note for lag in lags(ledger, now, ages)),
            *(breaker.complaint for breaker in breakers),
        ],
        held=_held(healths.values(), ages),
        breakers=breakers,
        repaired=_repaired(ledger, clusters, now),
    )
    return Assessment(listing, healths)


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


def _overdue_warnings(
    ledger: Ledger, scope: Scope, settings: Settings, now: datetime
) -> dict[tuple[str, str], list[Sign]]:
    warnings = defaultdict(list)
    for flag in overdue_warnings(ledger, scope, settings.advice, now):
        text = f"A warning is past its deadline: {flag.meaning}"
        warnings[flag.cluster, flag.host].append(Sign(flag.flagged_at, text, flag.last_seen_at + HORIZON))
    return warnings


def _held(healths: Iterable[HostHealth], ages: list[Freshness]) -> list[Held]:
    """A stale cluster's hosts are not named, since nothing acts on its list."""
    fresh = {age.cluster for age in ages if not age.is_stale}
    return [
        Held(each.cluster, each.host, each.reason or "")
        for each in healths
        if not each.is_listed
        and (
            each.health == "unfit" or (each.gate == "unknown" and each.is_in_fleet and each.cluster in fresh)
        )
    ]


def _breakers(
    ledger: Ledger,
    fleet: list[HostHistory],
    healths: dict[tuple[str, str], HostHealth],
    settings: ExclusionSettings,
    now: datetime,
) -> Iterator[Breaker]:
    sizes = Counter(host.cluster for host in fleet if host.gpus != 0)
    unfit: dict[str, dict[str, datetime]] = defaultdict(dict)
    for host in fleet:
        if (own := healths[host.cluster, host.host]).unfit_since and own.is_listed:
            unfit[host.cluster][host.host] = own.unfit_since
    for cluster, since in unfit.items():
        if len(since) >= (limit := breaker_limit(sizes[cluster], settings)):
            rows = Scope(cluster, until=now).rows(
                ledger, f"select host, is_out or is_draining as is_held from {HOSTS} where not is_taken_out"
            )
            ours = [row for row in rows if row["host"] in since]
            serving = {row["host"] for row in ours if not row["is_held"]}
            if len(ours) >= CEILING * limit or hosts_at_once(since, serving) >= limit:
                yield Breaker(cluster, len(since), sum(host.cluster == cluster for host in fleet))


def _repaired(ledger: Ledger, clusters: list[str], now: datetime) -> list[Repaired]:
    rows = ledger.rows(
        """
        select cluster, host, max(repaired_at) as repaired_at
        from (
            select cluster, host, ended_at as repaired_at from unfit_spans
            union all select cluster, host, repaired_at from repairs where step != 'rma'
        )
        where list_contains($clusters, cluster) and repaired_at between $since and $now
        group by all order by all
        """,
        clusters=clusters or [""],
        since=now - REPAIR_MEMORY,
        now=now,
    )
    return [Repaired(**row) for row in rows]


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
