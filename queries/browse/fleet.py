"""The clusters, pools and hosts that there are to choose from."""

from gpuledger.models.errors import Refusal
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import COUNTED_HOSTS, IN_FLEET, SINCE, UNTIL, Row, Scope


def cluster_names(ledger: Ledger) -> list[str]:
    return [row["cluster"] for row in ledger.rows("select cluster from clusters order by all")]


def pool_names(ledger: Ledger, cluster: str | None) -> list[str]:
    sql = f"select distinct pool from host_spans where {IN_FLEET} and pool is not null order by all"
    return [row["pool"] for row in Scope(cluster).rows(ledger, sql)]


def find_host(ledger: Ledger, name: str, cluster: str | None) -> Row:
    """The host of that name. Letter case matters only between hosts that differ in nothing else."""
    rows = ledger.rows(
        """
        from hosts where lower(host) = lower($name) and ($cluster::varchar is null or cluster = $cluster)
        qualify host = $name or not bool_or(host = $name) over () order by cluster
        """,
        name=name.strip(),
        cluster=cluster,
    )
    if not rows:
        place = f" in cluster {cluster}" if cluster else ""
        raise Refusal(f"The ledger has no host {name!r}{place}. Check the name, or choose another cluster.")
    if len(rows) > 1:
        raise Refusal(f"{name!r} is a host of {', '.join(row['cluster'] for row in rows)}. Choose a cluster.")
    return rows[0]


def racks_of_hosts(ledger: Ledger, scope: Scope) -> list[Row]:
    """The hosts that were in service during the period, in rack order."""
    return scope.rows(
        ledger,
        f"""
        select cluster, host, rack from hosts
        where {COUNTED_HOSTS} and is_in_fleet and coalesce(in_service_from < {UNTIL}, true)
            and coalesce(in_service_to > {SINCE}, true)
        order by cluster, length(rack), rack, length(host), host
        """,
    )


def observed_subjects(ledger: Ledger, scope: Scope) -> set[str]:
    """Which of state, drains, jobs, kernel and metrics any source could see during the period."""
    rows = scope.rows(
        ledger,
        f"""
        select distinct subject from coverage
        where ($cluster::varchar is null or cluster = $cluster)
            and started_at < {UNTIL} and ended_at >= {SINCE}
        """,
    )
    return {row["subject"] for row in rows}
