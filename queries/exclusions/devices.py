"""The DRA devices that can be taken out in place of their hosts."""

import json
from collections import defaultdict
from datetime import datetime

from gpuledger.models.exclusion.listing import Device
from gpuledger.models.exclusion.selection import Entry
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row

_OFFERS = """
-- The slices that stand, newest last. A device plugin would hand out a tainted GPU all the same.
with slices as (
    from landed.k8s_resource_slices
    qualify row_number() over (partition by uid order by is_deleted desc, version desc) = 1
),
with_plugin as (
    select host from landed.k8s_nodes
    group by host having arg_max_null(coalesce(gpu_allocatable, gpu_capacity), version) > 0
)
select host, devices from slices anti join with_plugin using (host) where not is_deleted order by version
"""

_EVIDENCE = """
-- All that speaks against a host since it turned unfit. `unfit_spans` keeps one of several like reasons.
with spells as (
    select cluster, host, min(started_at) as since, bool_and(incident_id is not null) as has_events
    from unfit_spans
    where started_at <= $now and coalesce(ended_at > $now, true)
    group by all
)
select distinct
    spells.cluster, spells.host, event.pci,
    coalesce(event.gpu_uuid, gpus.gpu_uuid) as uuid,
    has_events and family != 'nvlink' and if(
        kind = 'check', not regexp_matches(coalesce(message, ''), '(?i)nvlink|nvswitch|fabric'), reach = 'gpu'
    ) as is_of_gpu
from spells
join events as event using (cluster, host)
left join (select cluster, host, pci, gpu_uuid from gpus where replaced_at is null) as gpus
    using (cluster, host, pci)
where coalesce(occurred_at, event.seen_at) between since and $now
    and (role = 'fatal' or (kind = 'check' and severity = 'failed'))
"""


def devices_at_fault(ledger: Ledger, entries: list[Entry], now: datetime) -> list[Device]:
    """The devices of the one GPU that all of a host's evidence names. A sliced GPU has several."""
    unfit = [entry for entry in entries if entry.is_only_unfit]
    if not unfit or not (offers := ledger.rows(_OFFERS)):
        return []
    boards: dict[str, dict[str, Row]] = defaultdict(dict)
    for offer in offers:
        boards[offer["host"]] |= {board["device"]: board for board in json.loads(offer["devices"])}
    evidence = defaultdict(list)
    for row in ledger.rows(_EVIDENCE, now=now):
        evidence[row["cluster"], row["host"]].append(row)
    devices = []
    for entry in unfit:
        named = [_boards_named(row, boards[entry.host]) for row in evidence[entry.cluster, entry.host]]
        if named and len(named[0]) == 1 and all(each == named[0] for each in named):
            board = named[0][0]
            devices += [
                Device(entry.cluster, entry.host, board["driver"], board["pool"], name)
                for name in board["names"]
            ]
    return devices


def _boards_named(evidence: Row, boards: dict[str, Row]) -> list[Row]:
    key = "uuid" if evidence["uuid"] else "pci"
    is_placed = evidence["is_of_gpu"] and evidence[key]
    return [board for board in boards.values() if is_placed and board.get(key) == evidence[key]]
