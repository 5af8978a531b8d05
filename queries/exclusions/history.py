"""Reads what the exclusion policy needs. Spans keep their true ends, which the rules never see early."""

from datetime import datetime

from gpuledger.models.exclusion.claims import Reach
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
),

known as (
    from signs
    where list_contains($clusters, cluster) and "at" <= $until
        and (list = 'outages' or until is null or until > "at")
)

select list, cluster, host, "at", coalesce(text, 'a fatal fault'), coalesce(until, $never)
from {signs}
order by "at", text, until
"""

_RECENT = """(
    from known where case list
        when 'outages' then coalesce(until > $until, true)
        when 'faults' then coalesce(until > $until, true) and "at" >= $faults_since
        when 'reboots' then "at" >= $reboots_since
        -- Each failure can prolong a listing, so a host that failed of late needs all of its own.
        else (cluster, host) in (
            select cluster, host from known where list = 'failures' and "at" >= $failures_since
        )
    end
)"""


def host_histories(ledger: Ledger, clusters: list[str], until: datetime) -> list[HostHistory]:
    return _histories(ledger, "known", clusters, until)


def recent_histories(ledger: Ledger, clusters: list[str], now: datetime, reach: Reach) -> list[HostHistory]:
    """With only the signs that can bear on the list of that moment."""
    since = {f"{name}_since": now - length for name, length in vars(reach).items()}
    return _histories(ledger, _RECENT, clusters, now, **since)


def _histories(
    ledger: Ledger, signs: str, clusters: list[str], until: datetime, **since: datetime
) -> list[HostHistory]:
    if not clusters:
        return []
    rows = ledger.frame(_HOSTS, clusters=clusters, never=NEVER).iter_rows()
    hosts = {row[:2]: HostHistory(*row) for row in rows}
    frame = ledger.frame(_SIGNS.format(signs=signs), clusters=clusters, until=until, never=NEVER, **since)
    for name, cluster, host, *sign in frame.iter_rows():
        if history := hosts.get((cluster, host)):
            getattr(history, name).append(Sign(*sign))
    return list(hosts.values())
