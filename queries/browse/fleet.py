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
    """The host of that name: exactly, else in any letter case, by an alias, or with or without a domain."""
    rows = ledger.rows(
        """
        with spellings as (
            select cluster, host, host as spelling, 0 as distance from hosts
            union all select cluster, host, raw_host, 2 from host_names
        ),
        closest as (
            select cluster, host, distance + case
                when spelling = $name then 0
                when lower(spelling) = lower($name) then 1
                when lower(split_part(spelling, '.', 1)) = lower($name) then 4
                when lower(spelling) = lower(split_part($name, '.', 1)) then 7
            end as total
            from spellings where $cluster::varchar is null or cluster = $cluster
            qualify total = min(total) over ()
        )
        from hosts semi join closest using (cluster, host) order by cluster, host
        """,
        name=name.strip(),
        cluster=cluster,
    )
    if not rows:
        place = f" in cluster {cluster}" if cluster else ""
        raise Refusal(f"The ledger has no host {name!r}{place}. Check the name, or choose another cluster.")
    if len(rows) > 1:
        places = ", ".join(f"{row['host']} in {row['cluster']}" for row in rows[:10])
        raise Refusal(f"{name!r} could be {places}. Choose a cluster, or give the full name.")
    return rows[0]


_IN_SERVICE = f"""
    from hosts
    where {COUNTED_HOSTS} and is_in_fleet and coalesce(in_service_from < {UNTIL}, true)
        and coalesce(in_service_to > {SINCE}, true)"""


def hosts_in_service(ledger: Ledger, scope: Scope) -> set[tuple[str, str]]:
    """The cluster and name of each host that was in service during the period."""
    return set(scope.frame(ledger, f"select cluster, host {_IN_SERVICE}").rows())


def racks_of_hosts(ledger: Ledger, scope: Scope) -> list[Row]:
    """The same hosts, in rack order."""
    order = "cluster, length(rack), rack, length(host), host"
    return scope.rows(ledger, f"select cluster, host, rack {_IN_SERVICE} order by {order}")


def observed_subjects(ledger: Ledger, scope: Scope) -> set[str]:
    """Which of state, drains, jobs, kernel and metrics any source could see during the period."""
    return set[str]().union(*subjects_by_cluster(ledger, scope).values())


def subjects_by_cluster(ledger: Ledger, scope: Scope) -> dict[str, set[str]]:
    rows = scope.rows(
        ledger,
        f"""
        select cluster, list(distinct subject) as subjects from coverage
        where ($cluster::varchar is null or cluster = $cluster)
            and started_at < {UNTIL} and ended_at >= {SINCE}
        group by cluster
        """,
    )
    return {row["cluster"]: set(row["subjects"]) for row in rows}


def seen_share(ledger: Ledger, scope: Scope, subjects: tuple[str, ...], host: str | None = None) -> float:
    """The share of the period's host time that the best source of these subjects covers, host by host.

    The period must have both ends.
    """
    (row,) = scope.rows(
        ledger,
        f"""
        with fleet as (
            select cluster, host, is_listed, greatest(in_service_from, $since) as opens_at,
                least(in_service_to, $until) as closes_at
            from hosts
            where {COUNTED_HOSTS} and opens_at < closes_at and coalesce(host = $host, is_in_fleet)
        ),
        spans as (
            from coverage
            where list_contains($subjects, subject) and started_at < $until and ended_at > $since
        ),
        -- Hosts share their spans of service, so a cluster's own spans are summed once for each.
        of_clusters as (
            select cluster, opens_at, closes_at,
                sum(overlap_seconds(started_at, ended_at, opens_at, closes_at)) as seconds
            from (select distinct cluster, opens_at, closes_at from fleet)
            join (from spans where host is null) using (cluster)
            group by cluster, opens_at, closes_at, subject
        ),
        seen as (
            select cluster, host, sum(overlap_seconds(started_at, ended_at, opens_at, closes_at)) as seconds
            from fleet join spans using (cluster, host) group by cluster, host, subject
            union all
            select cluster, host, seconds
            from fleet join of_clusters using (cluster, opens_at, closes_at) where is_listed
        )
        select sum(seconds) / sum(seconds_between(opens_at, closes_at)) as share
        from fleet
        left join (select cluster, host, max(seconds) as seconds from seen group by all) using (cluster, host)
        """,
        subjects=list(subjects),
        host=host,
    )
    return float(row["share"] or 0)
