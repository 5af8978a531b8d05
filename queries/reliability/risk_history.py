"""Each cluster's past, as it was known at a date, in the risk model's terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpuledger.models.stats.risk.history import SIGNS, Floats, Gaps, History, Spans
from gpuledger.models.text.durations import DAY
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import IN_FLEET, Scope

_Arrays = dict[str, NDArray[Any]]

HOST_REPLACEMENTS = """(
    select cluster, host, list(repaired_at) as replaced_ats from repairs where step = 'replace' group by all
)"""
# All clusters are read at once, since a query for each would cost more than its rows.
_KNOWN_HOSTS = """
asked as (
    select unnest($clusters) as cluster, unnest($untils) as until,
        unnest(range(len($clusters))) as cluster_index
),

known_hosts as (
    select cluster_index, cluster, host, until, pool, watched_from, in_service_to,
        row_number() over (partition by cluster_index order by host) - 1 as number
    from asked
    join watched_hosts using (cluster)
    join hosts using (cluster, host)
    where known_from <= until
)"""

_HOSTS = f"""
with {_KNOWN_HOSTS}
select cluster_index, number, cluster, host, pool, watched_from, in_service_to from known_hosts
order by cluster_index, number
"""

_SIGNS = f"""
with {_KNOWN_HOSTS},

shared_events as (
    select shared_event_id, family, true as is_shared
    from failures join asked using (cluster)
    where shared_event_id is not null and started_at < until
    group by all having count(distinct host) >= min(shared_from)
),

signs as (
    select cluster, host, if(is_shared, 'shared_failure', 'failure') as sign, started_at as occurred_at,
        if(is_shared, null, 'family:' || family) as family_sign, 1 as weight, gpu_uuid, reason
    from failures left join shared_events using (shared_event_id, family)
    union all by name
    from risk_signs
)

select cluster_index, number, occurred_at, weight::double as weight, reason,
    enum_code(sign::enum{SIGNS}) as sign_index,
    coalesce(enum_code(try_cast(family_sign as enum{SIGNS}))::tinyint, -1) as family_index,
    least(
        if(replaced_at < until, greatest(replaced_at, occurred_at), null),
        if(repaired_at < until, repaired_at, null)
    ) as forgotten_at
from (
    select signs.*, first_after(replaced_ats, occurred_at) as repaired_at
    from signs left join {HOST_REPLACEMENTS} using (cluster, host)
)
join known_hosts using (cluster, host)
left join (select cluster, host, gpu_uuid, replaced_at from gpus where replaced_at is not null)
    using (cluster, host, gpu_uuid)
where occurred_at < until
"""

_OUTAGES = f"""
with {_KNOWN_HOSTS}
select cluster_index, number, started_at, ended_at
from (from outages union all by name from absences) join known_hosts using (cluster, host)
where started_at < until
"""

_GAPS = f"""
with {_KNOWN_HOSTS},

watching as (from coverage where subject in ('state', 'kernel', 'metrics')),

spans as (
    select cluster_index, number, until, watched_from, started_at, ended_at
    from known_hosts join watching using (cluster, host)
    union all
    select cluster_index, number, until, watched_from, started_at, ended_at
    from known_hosts join watching using (cluster) where watching.host is null
    union all
    -- It closes the gap after the last span.
    select cluster_index, number, until, watched_from, until, until from known_hosts
),

gaps as (
    select cluster_index, number, greatest(watched_from, max(ended_at) over earlier) as unseen_from,
        least(started_at, until) as unseen_to
    from spans
    where watched_from < until
    window earlier as (
        partition by cluster_index, number order by started_at
        rows between unbounded preceding and 1 preceding
    )
    qualify unseen_from < unseen_to
)

select *,
    coalesce(sum(epoch_us(unseen_to) - epoch_us(unseen_from)) over earlier, 0) / 86400e6 as earlier_days
from gaps
window earlier as (
    partition by cluster_index, number order by unseen_from rows between unbounded preceding and 1 preceding
)
order by cluster_index, number, unseen_from
"""


@dataclass(frozen=True)
class ClusterHistory:
    cluster: str
    until: datetime
    # `number` is the host's index in the history. Signs are in no order.
    hosts: pl.DataFrame
    signs: pl.DataFrame
    history: History


@dataclass(frozen=True)
class _Part:
    frame: pl.DataFrame
    # Its numbers, and its times in days.
    arrays: _Arrays


def in_days(moment: datetime) -> float:
    return moment.timestamp() / DAY


def just_after(newest: datetime) -> datetime:
    """The first moment at which the newest record is known."""
    return newest + timedelta(microseconds=1)


def clusters_in(ledger: Ledger, scope: Scope) -> list[str]:
    rows = scope.rows(ledger, f"select distinct cluster from hosts where {IN_FLEET} order by all")
    return [row["cluster"] for row in rows]


def load_histories(ledger: Ledger, untils: Mapping[str, datetime]) -> Iterator[ClusterHistory]:
    if not untils:
        return
    frames = [
        ledger.frame(sql, clusters=list(untils), untils=list(untils.values()))
        for sql in (_HOSTS, _SIGNS, _OUTAGES, _GAPS)
    ]
    parts = (_by_cluster(frame, len(untils)) for frame in frames)
    for (cluster, until), hosts, signs, outages, gaps in zip(untils.items(), *parts, strict=True):
        history = _history(hosts.arrays, signs.arrays, outages.arrays, gaps.arrays, in_days(until))
        yield ClusterHistory(cluster, until, hosts.frame, signs.frame, history)


def _by_cluster(frame: pl.DataFrame, clusters: int) -> Iterator[_Part]:
    """Each cluster's rows. Columns are converted whole, since each call to Polars has a fixed cost."""
    indexes = frame["cluster_index"].to_numpy()
    frame = frame[np.argsort(indexes.astype(np.min_scalar_type(clusters)), kind="stable")]
    arrays = {
        column.name: _days(column) if column.dtype.is_temporal() else column.to_numpy()
        for column in frame
        if column.dtype != pl.String
    }
    for first, last in pairwise([0, *np.cumsum(np.bincount(indexes, minlength=clusters)).tolist()]):
        yield _Part(
            frame.slice(first, last - first), {name: each[first:last] for name, each in arrays.items()}
        )


def _history(hosts: _Arrays, signs: _Arrays, outages: _Arrays, gaps: _Arrays, until: float) -> History:
    # A failure is also a sign of its family, and entering service is a sign too.
    with_family = np.flatnonzero(signs["family_index"] >= 0)
    rows = np.append(np.arange(len(signs["number"])), with_family)
    arrivals = np.flatnonzero(hosts["watched_from"] < until)
    arrival_index = np.full(len(arrivals), SIGNS.index("in_service"))
    return History(
        watched_from=hosts["watched_from"],
        retired_at=hosts["in_service_to"],
        signs=Spans(
            np.append(signs["number"][rows], arrivals),
            np.append(signs["occurred_at"][rows], hosts["watched_from"][arrivals]),
            np.append(signs["forgotten_at"][rows], np.full(len(arrivals), np.inf)),
        ),
        sign_index=np.concatenate([signs["sign_index"], signs["family_index"][with_family], arrival_index]),
        sign_weight=np.append(signs["weight"][rows], np.ones(len(arrivals))),
        outages=Spans(outages["number"], outages["started_at"], outages["ended_at"]),
        gaps=Gaps(gaps["number"], gaps["unseen_from"], gaps["unseen_to"], gaps["earlier_days"]),
    )


def _days(times: pl.Series) -> Floats:
    """The days since 1970. What has not happened yet is infinitely far ahead."""
    microseconds: Floats = times.to_physical().cast(pl.Float64).fill_null(np.inf).to_numpy()
    return microseconds / 1e6 / DAY
