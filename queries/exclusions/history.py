"""Reads what the exclusion policy needs. Spans keep their true ends, which the rules never see early."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import polars as pl

from gpuledger.models.exclusion.claims import Lookback
from gpuledger.models.exclusion.history import NEVER, HostHistory, Sign
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.risk_history import HOST_REPLACEMENTS

_HOSTS = """
-- One row per host. It is still there at the last moment of its service.
select
    cluster, host, pool, gpus,
    coalesce(known_from, distant_past()) as known_from,
    coalesce(plus_seconds(in_service_to, 1), $never) as gone_at,
    is_schedulable
from hosts
left join watched_hosts using (cluster, host)
where list_contains($clusters, cluster)
order by cluster, host
"""

_SIGNS = """
-- One row per sign, under the name of the list that it belongs in.
with replacements as (
    select incident_id, min(gpus.replaced_at) as replaced_at
    from incidents
    join gpus using (cluster, host)
    where gpus.replaced_at > incidents.started_at and if(
        incidents.gpu_uuid is not null,
        incidents.gpu_uuid = gpus.gpu_uuid,
        incidents.pci = gpus.pci and incidents.started_at >= gpus.held_from
    )
    group by all
),

-- The first hosts of a shared event look like failures of their own, until enough have fallen.
shared_events as (
    select shared_event_id, family, list(started_at order by started_at)[min(shared_from)::int] as shared_at
    from failures
    where shared_event_id is not null
    group by all
),

signs as not materialized (
    select
        'failures' as list, failures.cluster, failures.host, started_at as "at",
        least(replaced_at, shared_at, first_after(replaced_ats, started_at)) as until,
        coalesce(reason, 'an outage with no reason given') as text, null as rule
    from failures
    left join {host_replacements} using (cluster, host)
    left join replacements using (incident_id)
    left join shared_events using (shared_event_id, family)
    union all
    select 'faults', cluster, host, started_at, ended_at, reason, rule from unfit_spans
    union all
    select 'stragglers', cluster, host, unnest(seen_ats), ended_at, evidence, null from slow_gpus
    where check_name is null
    union all
    -- Not while the host is out of service, when an exporter is often stopped on purpose.
    select 'silences', event.cluster, event.host, occurred_at, least(cleared_at, repaired_at),
        meaning || if(kind = 'series_lost', ': ' || split_part(message, ' stopped', 1), ''), null
    from (from events where family = 'exporter') as event
    semi join (from warnings where family = 'exporter') using (cluster, host, incident_id)
    asof left join (from repairs where step != 'rma') as repair
        on repair.cluster = event.cluster and repair.host = event.host and occurred_at <= repaired_at
    union all
    -- Firmware work reboots a healthy host several times.
    select 'reboots', reboots.cluster, reboots.host, booted_at, repaired_at, 'rebooted', null
    from reboots
    asof left join (from repairs where step != 'rma') as repair
        on repair.cluster = reboots.cluster and repair.host = reboots.host and booted_at <= repaired_at
    anti join outages
        on outages.cluster = reboots.cluster and outages.host = reboots.host and outages.is_planned
            and booted_at between outages.started_at and coalesce(outages.ended_at, distant_future())
    union all
    select 'outages', cluster, host, started_at, ended_at, '', null from outage_records
    where family != 'excluded'
),

known as not materialized (
    from signs where "at" <= $until and (list = 'outages' or until is null or until > "at")
)

select cluster, host, list, "at", coalesce(text, 'a fatal fault') as text, coalesce(until, $never) as until,
    coalesce(rule, 'unresolved_fault') as rule
from {signs}
semi join (select unnest($clusters) as cluster) using (cluster)
order by "at", text, until
"""

_RECENT = """(
    from known where list in ('faults', 'stragglers', 'silences') and coalesce(until > $until, true)
    union all from known where list = 'reboots' and "at" >= $reboots_since
    union all from known where list = 'failures'
        -- Each failure can prolong a listing, so a host that may be a repeat offender needs all of its own.
        and (cluster, host) in (
            select cluster, host from (select *, seconds_between(started_at, $until) as age from failures)
            where age between 0 and $fewest_failures * $failure_seconds + $unseen_seconds
            group by all
            having count(*) >= $fewest_failures and min(age) <= $failure_seconds + $unseen_seconds
        )
)"""


def host_histories(ledger: Ledger, clusters: list[str], until: datetime) -> list[HostHistory]:
    return _histories(ledger, "known", clusters, until)


def recent_histories(
    ledger: Ledger, clusters: list[str], now: datetime, lookback: Lookback, stale_from: datetime
) -> list[HostHistory]:
    """Every host, with only the signs that can bear on the list of that moment, or of when one went stale."""
    return _histories(
        ledger,
        _RECENT,
        clusters,
        now,
        reboots_since=stale_from - lookback.reboots,
        unseen_seconds=(now - stale_from).total_seconds(),
        failure_seconds=lookback.failures.total_seconds(),
        fewest_failures=lookback.fewest_failures,
    )


def _histories(
    ledger: Ledger, signs: str, clusters: list[str], until: datetime, **parameters: object
) -> list[HostHistory]:
    if not clusters:
        return []
    sql = _SIGNS.format(signs=signs, host_replacements=HOST_REPLACEMENTS)
    rows = ledger.frame(sql, clusters=clusters, until=until, never=NEVER, **parameters)
    lists: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for cluster, host, name, *sign in rows_of(rows):
        lists[cluster, host].setdefault(name, []).append(Sign(*sign))
    hosts = ledger.frame(_HOSTS, clusters=clusters, never=NEVER)
    return [HostHistory(*row, **lists.get(row[:2], {})) for row in rows_of(hosts)]


def rows_of(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    """The rows as tuples. Zoned times are slow to make and most hosts share theirs, so each is made once."""
    columns = []
    for column in frame:
        if column.dtype.is_temporal():
            distinct = column.unique()
            times = dict(zip(distinct.to_physical().to_list(), distinct.to_list(), strict=True))
            columns.append([times[number] for number in column.to_physical().to_list()])
        else:
            columns.append(column.to_list())
    return zip(*columns, strict=True)
