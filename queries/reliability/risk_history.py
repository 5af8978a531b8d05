"""Each cluster's past, as it was known at a date, in the risk model's terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from gpuledger.models.stats.risk.history import SIGNS, Floats, History, Spans
from gpuledger.models.text.durations import DAY
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import IN_FLEET, Scope

# All clusters are read at once, since a query for each would cost more than its rows.
_KNOWN_HOSTS = """
known_hosts as (
    select place, cluster, host, until, pool, watched_from, in_service_to,
        row_number() over (partition by place order by host) - 1 as number
    from (
        select unnest($clusters) as cluster, unnest($untils) as until, unnest(range(len($clusters))) as place
    )
    join watched_hosts using (cluster)
    join hosts using (cluster, host)
    where known_from <= until
)"""

_HOSTS = f"""
with {_KNOWN_HOSTS}
select place, number, host, pool, watched_from, in_service_to from known_hosts order by place, number
"""

_SIGNS = f"""
with {_KNOWN_HOSTS},

known_failures as (
    select *, shared_event_id is not null
        and count(distinct host) over (partition by shared_event_id, family) >= shared_from as is_shared
    from failures join (select distinct cluster, until from known_hosts) using (cluster)
    where started_at < until
),

signs as (
    select cluster, host, unnest(if(is_shared, ['shared_failure'], ['failure', 'family:' || family])) as sign,
        started_at as occurred_at, 1 as weight, gpu_uuid, reason
    from known_failures
    union all by name
    from risk_signs
)

select place, number, sign, occurred_at, weight::double as weight, reason,
    if(replaced_at < until, greatest(replaced_at, occurred_at), null) as forgotten_at
from signs
join known_hosts using (cluster, host)
left join (select cluster, host, gpu_uuid, replaced_at from gpus where replaced_at is not null)
    using (cluster, host, gpu_uuid)
where occurred_at < until
order by place, occurred_at, number, sign, weight
"""

_OUTAGES = f"""
with {_KNOWN_HOSTS}
select place, number, started_at, ended_at from outages join known_hosts using (cluster, host)
where started_at < until order by place
"""


@dataclass(frozen=True)
class ClusterHistory:
    cluster: str
    until: datetime
    # `number` is the host's place in the history.
    hosts: pl.DataFrame
    signs: pl.DataFrame
    history: History


def in_days(moment: datetime) -> float:
    return moment.timestamp() / DAY


def clusters_in(ledger: Ledger, scope: Scope) -> list[str]:
    rows = scope.rows(ledger, f"select distinct cluster from hosts where {IN_FLEET} order by all")
    return [row["cluster"] for row in rows]


def load_histories(ledger: Ledger, untils: Mapping[str, datetime]) -> Iterator[ClusterHistory]:
    if not untils:
        return
    frames = [
        ledger.frame(sql, clusters=list(untils), untils=list(untils.values()))
        for sql in (_HOSTS, _SIGNS, _OUTAGES)
    ]
    frames[1] = frames[1].cast({"sign": pl.Enum(SIGNS)}, strict=False).drop_nulls("sign")
    edges = [np.searchsorted(frame["place"].to_numpy(), range(len(untils) + 1)) for frame in frames]
    for place, (cluster, until) in enumerate(untils.items()):
        hosts, signs, outages = (
            frame[at[place] : at[place + 1]] for frame, at in zip(frames, edges, strict=True)
        )
        yield ClusterHistory(cluster, until, hosts, signs, _history(hosts, signs, outages, in_days(until)))


def _history(hosts: pl.DataFrame, signs: pl.DataFrame, outages: pl.DataFrame, until: float) -> History:
    watched_from = _days(hosts["watched_from"])
    own, index = _spans(signs, "occurred_at", "forgotten_at"), signs["sign"].to_physical().to_numpy()
    is_failure = np.isin(index, [SIGNS.index("failure"), SIGNS.index("shared_failure")])
    # Entering service is a sign too.
    arrivals = np.flatnonzero(watched_from < until)
    return History(
        watched_from=watched_from,
        retired_at=_days(hosts["in_service_to"]),
        signs=Spans(
            np.append(own.host, arrivals),
            np.append(own.start, watched_from[arrivals]),
            np.append(own.end, np.full(len(arrivals), np.inf)),
        ),
        sign_index=np.append(index, np.full(len(arrivals), SIGNS.index("in_service"))),
        sign_weight=np.append(signs["weight"].to_numpy(), np.ones(len(arrivals))),
        outages=_spans(outages, "started_at", "ended_at"),
        failure_host=own.host[is_failure],
        failure_time=own.start[is_failure],
    )


def _spans(frame: pl.DataFrame, start: str, end: str) -> Spans:
    return Spans(frame["number"].to_numpy(), _days(frame[start]), _days(frame[end]))


def _days(times: pl.Series) -> Floats:
    """What has not happened yet is infinitely far ahead."""
    moments = times.to_numpy()
    return np.where(np.isnat(moments), np.inf, moments.view(np.int64) / 1e6 / DAY)
