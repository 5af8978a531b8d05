"""One cluster's past, as it was known at a date, in the risk model's terms."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from gpuledger.models.durations import DAY
from gpuledger.models.risk.history import SIGNS, Floats, History, Spans
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import IN_FLEET, Scope


@dataclass(frozen=True)
class ClusterHistory:
    # Row n of each is about host n of the history.
    hosts: pl.DataFrame
    signs: pl.DataFrame
    history: History


def in_days(moment: datetime) -> float:
    return moment.timestamp() / DAY


def clusters_in(ledger: Ledger, scope: Scope) -> list[str]:
    rows = scope.rows(ledger, f"select distinct cluster from hosts where {IN_FLEET} order by all")
    return [row["cluster"] for row in rows]


def load_history(ledger: Ledger, cluster: str, until: datetime) -> ClusterHistory:
    def read(sql: str) -> pl.DataFrame:
        return ledger.frame(sql, cluster=cluster, until=until)

    hosts = read(
        """
        select host, pool, watched_from, in_service_to from watched_hosts join hosts using (cluster, host)
        where cluster = $cluster and known_from <= $until order by host
        """
    ).with_row_index("number")

    def by_host(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.join(hosts.select("host", "number"), on="host", maintain_order="left")

    signs = by_host(
        read(
            """
            with known as (
                select *, shared_event_id is not null
                    and count(distinct host) over (partition by shared_event_id, family) >= shared_from
                        as is_shared
                from failures where cluster = $cluster and started_at < $until
            ),
            signs as (
                select host, unnest(if(is_shared, ['shared_failure'], ['failure', 'family:' || family]))
                    as sign,
                    started_at as occurred_at, 1 as weight, gpu_uuid, reason
                from known
                union all by name
                select * exclude (cluster) from risk_signs where cluster = $cluster and occurred_at < $until
            )
            select host, sign, occurred_at, weight::double as weight, reason,
                if(replaced_at < $until, greatest(replaced_at, occurred_at), null) as forgotten_at
            from signs
            left join (select host, gpu_uuid, replaced_at from gpus where cluster = $cluster) using (host,
                gpu_uuid)
            order by occurred_at, host, sign, weight
            """
        )
    ).filter(pl.col("sign").is_in(SIGNS))
    arrivals = hosts.filter(pl.col("watched_from") < until).select(
        "number", sign=pl.lit("in_service"), occurred_at="watched_from", weight=1.0
    )
    everything = pl.concat([signs, arrivals], how="diagonal")
    failures = signs.filter(pl.col("sign").is_in(["failure", "shared_failure"]))
    outages = by_host(
        read("""
            select host, started_at, ended_at from outages where cluster = $cluster and started_at < $until
            """)
    )
    history = History(
        watched_from=_days(hosts["watched_from"]),
        retired_at=_days(hosts["in_service_to"]),
        signs=_spans(everything, "occurred_at", "forgotten_at"),
        sign_index=np.array([SIGNS.index(sign) for sign in everything["sign"]], dtype=np.int64),
        sign_weight=everything["weight"].to_numpy(),
        outages=_spans(outages, "started_at", "ended_at"),
        failure_host=failures["number"].cast(pl.Int64).to_numpy(),
        failure_time=_days(failures["occurred_at"]),
    )
    return ClusterHistory(hosts, signs, history)


def _spans(frame: pl.DataFrame, start: str, end: str) -> Spans:
    return Spans(frame["number"].cast(pl.Int64).to_numpy(), _days(frame[start]), _days(frame[end]))


def _days(times: pl.Series) -> Floats:
    """What has not happened yet is infinitely far ahead."""
    days: Floats = times.dt.epoch("us").cast(pl.Float64).fill_null(np.inf).to_numpy() / 1e6 / DAY
    return days
