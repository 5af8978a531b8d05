"""How much warning failures give, and how often a warning is right."""

from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import median
from typing import Any, Literal

import polars as pl

from gpuledger.models.stats.statistics import share, share_interval
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.failure_rates import FAILURES, FEWEST_FAILURES
from gpuledger.queries.scope import (
    COUNTED_HOSTS,
    EVERYTHING,
    SINCE,
    UNTIL,
    Row,
    Scope,
    Split,
    as_it_was,
    by_group,
    group_of,
)

HORIZON = timedelta(hours=48)
_HITS = pl.col("lead_seconds").filter(pl.col("lead_seconds") <= HORIZON.total_seconds())


@dataclass(frozen=True)
class WarningTime:
    """How early and how often warnings were right.

    By family, the failure figures go by the failure's family and the alert figures by the warning's.
    """

    group: str
    # Those on hosts that had logs or metrics at the time.
    failures: int
    warned: int
    recall: float | None
    no_warning_share: float | None
    median_lead_seconds: float | None
    shortest_lead_seconds: float | None
    alerts: int
    confirmed: int
    precision: float | None
    precision_low: float | None
    precision_high: float | None
    # From a confirmed alert to its failure.
    median_alert_lead_seconds: float | None
    coverage: float | None
    is_too_few: bool


def warning_times(
    ledger: Ledger, scope: Scope, by: Split | Literal["family"] | None = "family"
) -> list[WarningTime]:
    """Warning times for the whole fleet, then for each group by its number of failures."""
    group = "family" if by == "family" else group_of(by)
    failures = _failures(ledger, scope, group)
    alerts = _alerts(ledger, scope, group)
    failures_of, alerts_of = by_group(failures), {name: own for name, *own in _outcomes(alerts, "group")}
    names = sorted(failures_of.keys() | alerts_of.keys(), key=lambda name: (-len(failures_of[name]), name))
    groups = (
        [_summarise(name, failures_of[name], *alerts_of.get(name, (0, []))) for name in names] if by else []
    )
    return [
        _summarise(EVERYTHING, failures, len(alerts), alerts.select(_HITS).to_series().to_list()),
        *groups,
    ]


def track_records(ledger: Ledger, scope: Scope) -> dict[tuple[str, str], WarningTime]:
    """How often warnings came true, by cluster and family or `EVERYTHING`. Failures are not counted."""
    alerts = _alerts(ledger, scope, "family")
    both = pl.concat([alerts, alerts.with_columns(group=pl.lit(EVERYTHING))])
    return {
        (cluster, group): _summarise(group, [], *own)
        for cluster, group, *own in _outcomes(both, "cluster", "group")
    }


def rows_behind(ledger: Ledger, scope: Scope) -> tuple[list[Row], list[Row]]:
    """The failures and the alerts that `warning_times` counts, each with its family as `group`."""
    alerts = _alerts(ledger, scope, "family", "host", "meaning")
    return _watched(_failures(ledger, scope, "family")), alerts.to_dicts()


def _watched(failures: list[Row]) -> list[Row]:
    return [row for row in failures if row["is_watched"] or row["lead_seconds"] is not None]


def _failures(ledger: Ledger, scope: Scope, group: str) -> list[Row]:
    return scope.rows(
        ledger,
        f"""
        select {group} as "group", cluster, host, failure_id, started_at, reason, is_watched, seconds_between(
            (select min(occurred_at) from warnings
             where warnings.cluster = failure.cluster and warnings.host = failure.host
                and occurred_at < failure.started_at
                    and occurred_at >= plus_seconds(failure.started_at, -$horizon)
                    -- An earlier failure has used up the warnings before it.
                    and occurred_at >= coalesce(previous_at, distant_past())),
            started_at) as lead_seconds
        from {FAILURES} as failure
        join (
            select failure_id, lag(started_at) over (partition by cluster, host order by started_at)
                as previous_at
            from failures
        ) using (failure_id)
        """,
        horizon=HORIZON.total_seconds(),
    )


def _outcomes(alerts: pl.DataFrame, *keys: str) -> list[tuple[Any, ...]]:
    """Each group's keys, its number of alerts, and the lead of each that came true."""
    return alerts.group_by(keys).agg(pl.len(), _HITS).rows()


def _alerts(ledger: Ledger, scope: Scope, group: str, *more_columns: str) -> pl.DataFrame:
    """A host's first warning, then none for 48 hours. Alerts whose 48 hours are not over are left out."""
    warnings = replace(scope, since=scope.since and scope.since - HORIZON).frame(
        ledger,
        f"""
        with own as (
            select warnings.*, {group} as "group", hash(cluster, host) as host_id
            from warnings join host_spans using (cluster, host) join clusters using (cluster)
            where {COUNTED_HOSTS} and occurred_at >= {SINCE}
                and {as_it_was("occurred_at")}
                and plus_seconds(occurred_at, $horizon) <= least(last_at, {UNTIL})
        )
        select {", ".join(("cluster", *more_columns))}, "group", epoch(occurred_at) as "at", own.host_id,
            seconds_between(occurred_at, next.started_at) as lead_seconds
        from own asof left join (select hash(cluster, host) as host_id, started_at from failures) as next
            on next.host_id = own.host_id and own.occurred_at < next.started_at
        order by occurred_at, "group"
        """,
        horizon=(horizon := HORIZON.total_seconds()),
    )
    alerted_at: dict[int, float] = {}
    alerts = []
    for index, (host, at) in enumerate(
        zip(warnings["host_id"].to_list(), warnings["at"].to_list(), strict=True)
    ):
        if host not in alerted_at or at - alerted_at[host] >= horizon:
            alerted_at[host] = at
            alerts.append(index)
    return warnings[pl.Series(alerts, dtype=pl.UInt32)].filter(
        scope.since is None or pl.col("at") >= scope.since.timestamp()
    )


def _summarise(group: str, failures: list[Row], alerts: int, hits: list[float]) -> WarningTime:
    watched = _watched(failures)
    leads = [row["lead_seconds"] for row in watched if row["lead_seconds"] is not None]
    low, high = share_interval(len(hits), alerts)
    return WarningTime(
        group=group,
        failures=len(watched),
        warned=len(leads),
        recall=share(len(leads), len(watched)),
        no_warning_share=share(len(watched) - len(leads), len(watched)),
        median_lead_seconds=median(leads) if leads else None,
        shortest_lead_seconds=min(leads, default=None),
        alerts=alerts,
        confirmed=len(hits),
        precision=share(len(hits), alerts),
        precision_low=low,
        precision_high=high,
        median_alert_lead_seconds=median(hits) if hits else None,
        coverage=share(len(watched), len(failures)),
        is_too_few=len(watched) < FEWEST_FAILURES or 0 < alerts < FEWEST_FAILURES,
    )
