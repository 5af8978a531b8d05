"""NVLink domains. A job that needs a whole one waits for its last host."""

from dataclasses import dataclass, replace
from datetime import datetime

from gpuledger.models.exclusion.listing import DomainCost
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.stats.statistics import share
from gpuledger.models.text.tabular import counted
from gpuledger.queries.advice.present import HOSTS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import EVERYTHING, HOST_TIME, SINCE, UNTIL, Scope, as_it_was, by_group

DOMAINS_IN_NOTES = 5


@dataclass(frozen=True)
class DomainAvailability:
    # Null, and `all`, for the domains together.
    cluster: str | None
    domain: str
    domains: int
    hosts: int
    # Of the measured time, the share in which no host was down; and none faulty or draining either.
    whole_availability: float | None
    whole_usable_availability: float | None
    # Of the same hosts, each counted by itself.
    host_availability: float | None
    coverage: float | None


def domain_availability(ledger: Ledger, scope: Scope) -> list[DomainAvailability]:
    """All domains together, then each, worst first. Empty if none is known.

    A domain with a host in the scope's pool counts with all of its hosts. A block with no GPU is no domain.
    """
    rows = replace(scope, pool=None, is_gpu_only=False).rows(
        ledger,
        f"""
        with chosen as (
            select cluster, domain from host_spans
            where domain is not null and valid_from < {UNTIL} and valid_to > {SINCE}
            group by all
            having ($of_pool::varchar is null or bool_or(pool = $of_pool))
                and ($all_hosts or bool_or(gpus is distinct from 0))
        ),
        edges as (
            select cluster, domain, state, unnest([started_at, ended_at]) as moment, unnest([1, -1]) as step
            from {HOST_TIME} semi join chosen using (cluster, domain)
        ),
        -- How many of the domain's hosts are in each state, from each change to the next.
        counts as (
            select
                cluster, domain, seconds_between(moment, lead(moment) over in_order) as seconds,
                sum(sum(step)) over in_order as present,
                sum(sum(if(state = 'down', step, 0))) over in_order as down,
                sum(sum(if(state = 'unknown', step, 0))) over in_order as unseen,
                sum(sum(if(state = 'planned', step, 0))) over in_order as planned,
                sum(sum(if(state in ('faulty', 'draining'), step, 0))) over in_order as unusable
            from edges
            group by cluster, domain, moment
            window in_order as (partition by cluster, domain order by moment)
        )
        select
            cluster, domain, 1 as domains, max(present)::bigint as hosts,
            sum(seconds) as seconds,
            sum(if(down = 0 and unseen > 0, seconds, 0)) as unknown,
            sum(if(down > 0 or unseen + planned = 0, seconds, 0)) as measured,
            sum(if(down + unseen + planned = 0, seconds, 0)) as whole,
            sum(if(down + unseen + planned + unusable = 0, seconds, 0)) as usable,
            sum(seconds * (present - unseen - planned)::bigint) as hosts_measured,
            sum(seconds * (present - unseen - planned - down)::bigint) as hosts_up
        from counts
        where present > 0
        group by all
        """,
        of_pool=scope.pool,
        all_hosts=not scope.is_gpu_only,
    )
    if not rows:
        return []
    total = {name: sum(row[name] for row in rows) for name in rows[0].keys() - {"cluster", "domain"}}
    rows.sort(key=lambda row: (share(row["whole"], row["measured"]) or 0, row["cluster"], row["domain"]))
    return [
        DomainAvailability(
            cluster=row.get("cluster"),
            domain=row.get("domain", EVERYTHING),
            domains=row["domains"],
            hosts=row["hosts"],
            whole_availability=share(row["whole"], row["measured"]),
            whole_usable_availability=share(row["usable"], row["measured"]),
            host_availability=share(row["hosts_up"], row["hosts_measured"]),
            coverage=share(row["seconds"] - row["unknown"], row["seconds"]),
        )
        for row in (total, *rows)
    ]


def domain_costs(ledger: Ledger, entries: list[Entry], now: datetime) -> list[DomainCost]:
    """What the list costs each domain that it has a host of. Those that it alone breaks come first."""
    listed = {(entry.cluster, entry.host) for entry in entries}
    if not listed or not ledger.rows("select 1 from host_spans where domain is not null limit 1"):
        return []
    rows = Scope(until=now).rows(
        ledger,
        f"""
        select cluster || '/' || domain as "group", cluster, domain, host, gpus,
            is_out or is_draining as is_held, is_taken_out
        from (select * exclude (domain) from {HOSTS})
        join (select cluster, host, domain from host_spans where {as_it_was("$until")}) using (cluster, host)
        where domain is not null order by host
        """,
    )
    costs = []
    for members in by_group(rows).values():
        if excluded := [row["host"] for row in members if (row["cluster"], row["host"]) in listed]:
            # Our own drain of a listed host is the list's cost, and someone else's is not.
            out = [
                row["host"]
                for row in members
                if row["is_taken_out" if row["host"] in excluded else "is_held"]
            ]
            left = [row["gpus"] for row in members if row["host"] not in excluded + out]
            gpus = None if None in left else sum(left)
            place = members[0]["cluster"], members[0]["domain"]
            costs.append(DomainCost(*place, len(members), excluded, out, len(left), gpus))
    return sorted(costs, key=lambda cost: (bool(cost.already_out), cost.cluster, cost.domain))


def domain_notes(costs: list[DomainCost]) -> list[str]:
    more = len(costs) - DOMAINS_IN_NOTES
    rest = (
        [f"The list also has hosts of {counted(more, 'other domain')}; its JSON has all."] if more > 0 else []
    )
    return [cost.note for cost in costs[:DOMAINS_IN_NOTES]] + rest
