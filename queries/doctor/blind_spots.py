"""What the sources, taken together, did not see or could not place."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.queries.ledger import Ledger

_COVERAGE = """
-- One row per cluster and subject. In a gap, no host at all was seen.
with spans as (
    select
        *,
        seconds_between(max(ended_at) over of_cluster, started_at) as gap_seconds,
        seconds_between(lag(ended_at) over of_host, started_at) as own_gap_seconds
    from coverage
    where coalesce(cluster = $cluster, true)
    window of_host as (partition by cluster, subject, host order by started_at),
    of_cluster as (
        partition by cluster, subject order by started_at, ended_at
        rows between unbounded preceding and 1 preceding
    )
),

fleets as (select cluster, count(*) filter (is_listed) as listed from hosts group by all)

select
    cluster,
    subject,
    greatest(count(distinct host), if(bool_or(host is null), any_value(listed), 0)) as hosts,
    min(started_at) as first_at,
    max(ended_at) as last_at,
    greatest(0, seconds_between(last_at, $now)) as age_seconds,
    count(*) filter (is_gap(gap_seconds)) as gaps,
    max(gap_seconds) filter (is_gap(gap_seconds)) as longest_gap_seconds,
    count(distinct host) filter (is_gap(own_gap_seconds)) as hosts_with_gaps
from spans
left join fleets using (cluster)
group by cluster, subject
order by cluster, subject
"""

_UNPLACED_EVENTS = """
-- One row per source with events that lack a time or a host, and so can explain no failure.
select
    cluster, source,
    count(*) filter (occurred_at is null) as undatable,
    count(*) filter (host is null) as hostless
from events
where (occurred_at is null or host is null) and coalesce(cluster = $cluster, true)
    -- A harmless code that a gauge already showed at its first sample is nothing to act on.
    and (origin != 'metric' or role = 'fatal')
group by all
order by cluster, source
"""

_UNJOINED_HOSTS = """
-- One row per host that only logs, metrics or an outage list name. With no listing there is nothing to join.
with unlisted as (
    select cluster, host from hosts where not is_listed and exists (from hosts where is_listed)
    union
    select cluster, host from hosts
    where not is_described and cluster in (select cluster from hosts where is_enrolled)
        and exists (from outages where cluster = hosts.cluster and host = hosts.host)
        and not exists (from placements where cluster = hosts.cluster and host = hosts.host)
)

select cluster, host, list(distinct raw_host order by raw_host) as spellings
from unlisted
join host_names using (cluster, host)
where coalesce(cluster = $cluster, true)
group by all
order by cluster, host
"""

_MISSING_METRICS = """
-- One row per metric that an exporter we do read gives for no host.
select cluster, exporter, metric, name
from metrics_collected
where coalesce(cluster = $cluster, true)
qualify hosts = 0 and max(hosts) over (partition by cluster, if(exporter = 'node', 'dcgm', exporter)) > 0
order by cluster, exporter, metric
"""


@dataclass(frozen=True)
class Coverage:
    cluster: str
    subject: str  # state, drains, jobs, kernel or metrics
    hosts: int
    first_at: datetime
    last_at: datetime
    age_seconds: float
    gaps: int
    longest_gap_seconds: float | None
    hosts_with_gaps: int


@dataclass(frozen=True)
class UnplacedEvents:
    cluster: str
    source: str
    undatable: int
    hostless: int


@dataclass(frozen=True)
class UnjoinedHost:
    cluster: str
    host: str
    spellings: list[str]


@dataclass(frozen=True)
class MissingMetric:
    cluster: str
    exporter: str
    metric: str
    name: str


def coverage(ledger: Ledger, now: datetime, cluster: str | None) -> list[Coverage]:
    return [Coverage(**row) for row in ledger.rows(_COVERAGE, now=now, cluster=cluster)]


def unplaced_events(ledger: Ledger, cluster: str | None) -> list[UnplacedEvents]:
    return [UnplacedEvents(**row) for row in ledger.rows(_UNPLACED_EVENTS, cluster=cluster)]


def unjoined_hosts(ledger: Ledger, cluster: str | None) -> list[UnjoinedHost]:
    return [UnjoinedHost(**row) for row in ledger.rows(_UNJOINED_HOSTS, cluster=cluster)]


def missing_metrics(ledger: Ledger, cluster: str | None) -> list[MissingMetric]:
    return [MissingMetric(**row) for row in ledger.rows(_MISSING_METRICS, cluster=cluster)]
