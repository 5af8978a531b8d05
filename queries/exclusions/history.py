"""Reads what the exclusion policy needs. Spans keep their true ends, which the rules never see early."""

from datetime import datetime

from gpuledger.models.exclusion.history import NEVER, HostHistory, Sign
from gpuledger.queries.ledger import Ledger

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

signs as (
    select
        'failures' as list, cluster, host, started_at as "at", least(replaced_at, shared_at) as until,
        coalesce(reason, 'an outage with no reason given') as text
    from failures
    left join replacements using (incident_id)
    left join shared_events using (shared_event_id, family)
    union all
    select
        'faults', fault.cluster, fault.host, fault.started_at, least(replaced_at, fault.known_ended_at),
        event_name(kind, code) || ': ' || meaning
    from faults as fault
    join incidents using (incident_id)
    left join replacements using (incident_id)
    union all
    -- Firmware work reboots a healthy host several times.
    select 'reboots', reboots.cluster, reboots.host, booted_at, null, 'rebooted'
    from reboots
    anti join outages
        on outages.cluster = reboots.cluster and outages.host = reboots.host and outages.is_planned
            and booted_at between outages.started_at and coalesce(outages.ended_at, distant_future())
    union all
    select 'outages', cluster, host, started_at, ended_at, '' from outage_records where family != 'excluded'
)

select list, cluster, host, "at", coalesce(text, 'a fatal fault'), coalesce(until, $never)
from signs
where list_contains($clusters, cluster) and "at" <= $until
    and (list = 'outages' or until is null or until > "at")
order by "at", text, until
"""


def host_histories(ledger: Ledger, clusters: list[str], until: datetime) -> list[HostHistory]:
    if not clusters:
        return []
    rows = ledger.rows(_HOSTS, clusters=clusters, never=NEVER)
    hosts = {(row["cluster"], row["host"]): HostHistory(**row) for row in rows}
    signs = ledger.frame(_SIGNS, clusters=clusters, until=until, never=NEVER)
    for name, cluster, host, *sign in signs.iter_rows():
        if history := hosts.get((cluster, host)):
            getattr(history, name).append(Sign(*sign))
    return list(hosts.values())
