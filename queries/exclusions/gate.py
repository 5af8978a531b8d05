"""Whether particular hosts may take work."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.listing import ExclusionList
from gpuledger.models.settings.exclusion import ExclusionSettings
from gpuledger.queries.exclusions import exclusion_list, hosts_named
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import IN_FLEET, Scope


@dataclass(frozen=True)
class HostCheck:
    cluster: str | None
    host: str
    status: Literal["clear", "excluded", "unknown"]
    reason: str | None = None
    expires_at: datetime | None = None


def check_hosts(
    ledger: Ledger, scope: Scope, settings: ExclusionSettings, workload_class: str | None, names: list[str]
) -> list[HostCheck]:
    """Whether each host may take work. Refuses when the data of one of their clusters is stale."""
    known = scope.rows(ledger, f"select cluster, host from hosts where {IN_FLEET} order by all")
    named = hosts_named(((row["host"], row) for row in known), names)
    for name, rows in named.items():
        if len(rows) > 1:
            places = ", ".join(f"{row['host']} in {row['cluster']}" for row in rows)
            raise Refusal(f"{name} could be {places}. Give the full name, or --cluster.")
    listings = {}
    for cluster in {rows[0]["cluster"] for rows in named.values() if rows} or {scope.cluster}:
        listings[cluster] = exclusion_list(ledger, replace(scope, cluster=cluster), settings, workload_class)
        listings[cluster].require_fresh()
    return [
        _check(listings[rows[0]["cluster"]], **rows[0])
        if rows
        else HostCheck(None, name, "unknown", "No source names it")
        for name, rows in named.items()
    ]


def _check(listing: ExclusionList, cluster: str, host: str) -> HostCheck:
    for entry in listing.hosts:
        if entry.host == host:
            return HostCheck(cluster, host, "excluded", entry.reason, entry.expires_at)
    for each in listing.left_out:
        if each.host == host:
            # A host that is about to take a job is in a scheduler, whatever the ledger has heard.
            status: Literal["clear", "excluded"] = "excluded" if each.why == "not_current" else "clear"
            return HostCheck(cluster, host, status, f"{each.reason}. Not on the list: {each.why_not}")
    return HostCheck(cluster, host, "clear")
