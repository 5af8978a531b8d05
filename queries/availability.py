"""Were we available?"""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.models.rules.catalog import DOWN_CAUSES
from gpuledger.models.stats.statistics import share
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import (
    COUNTED_HOSTS,
    EVERYTHING,
    HOST_TIME,
    IN_FLEET,
    SINCE,
    UNTIL,
    Row,
    Scope,
    Split,
    as_it_was,
    by_group,
    data_span,
    group_of,
)

STATES = ("up", "faulty", "draining", "down", "planned", "unknown")
FEWEST_HOST_SECONDS = 86400
# The outages that touch the period, planned ones too, each with its host as it then was.
OUTAGES = f"""(
    from outages join host_spans using (cluster, host)
    where {COUNTED_HOSTS} and started_at < {UNTIL} and {as_it_was(f"greatest(started_at, {SINCE})")}
        and (started_at >= {SINCE} or coalesce(ended_at, distant_future()) > {SINCE})
)"""


@dataclass(frozen=True)
class Availability:
    group: str
    since: datetime | None
    until: datetime | None
    availability: float | None
    usable_availability: float | None
    # None unless every host's GPU count is known.
    gpu_availability: float | None
    gpu_usable_availability: float | None
    host_seconds: dict[str, float]
    gpu_seconds: dict[str, float] | None
    down_seconds_by_cause: dict[str, float]
    hosts: int
    outages: int | None
    # Nearest rank, of the outages that have ended.
    outage_p50_seconds: float | None
    outage_p90_seconds: float | None
    outage_p99_seconds: float | None
    coverage: float | None
    is_too_few: bool

    @property
    def measured_seconds(self) -> float:
        return _measured(self.host_seconds)


def availability(ledger: Ledger, scope: Scope) -> Availability:
    return availability_by(ledger, scope, None)[0]


def availability_by(ledger: Ledger, scope: Scope, by: Split | None) -> list[Availability]:
    """The availability of each group, worst first."""
    times = by_group(
        scope.rows(
            ledger,
            f"""
            with spans as (select {group_of(by)} as "group", * from {HOST_TIME})
            from (
                select "group", state, cause, sum(seconds) as seconds,
                    if(count(gpus) = count(*), sum(seconds * gpus), null) as gpu_seconds
                from spans group by all
            )
            join (select "group", count(distinct (cluster, host)) as hosts from spans group by all)
                using ("group")
            """,
        )
    )
    outages = scope.rows(
        ledger,
        f"""
        select {group_of(by)} as "group", count(*) as outages,
            quantile_disc(seconds_between(started_at, ended_at), [0.5, 0.9, 0.99]) as lengths
        from {OUTAGES} where not is_planned
        group by all
        """,
    )
    outages_of = {row["group"]: row for row in outages}
    span = data_span(ledger, scope)
    results = [
        _summarise(name, span, times[name], outages_of.get(name, {}))
        for name in (list(times) if by else [EVERYTHING])
    ]
    return sorted(
        results, key=lambda each: (each.availability is not None, each.availability or 0, each.group)
    )


def _summarise(
    group: str, span: tuple[datetime | None, datetime | None], times: list[Row], outages: Row
) -> Availability:
    def totals(column: str) -> dict[str, float]:
        return {state: sum(row[column] for row in times if row["state"] == state) for state in STATES}

    host_seconds = totals("seconds")
    gpu_seconds = (
        totals("gpu_seconds") if times and all(row["gpu_seconds"] is not None for row in times) else None
    )
    everything = sum(host_seconds.values())
    p50, p90, p99 = outages.get("lengths") or (None, None, None)
    return Availability(
        group=group,
        since=span[0],
        until=span[1],
        availability=_available(host_seconds, "down"),
        usable_availability=_available(host_seconds, "down", "faulty", "draining"),
        gpu_availability=_available(gpu_seconds, "down"),
        gpu_usable_availability=_available(gpu_seconds, "down", "faulty", "draining"),
        host_seconds=host_seconds,
        gpu_seconds=gpu_seconds,
        down_seconds_by_cause={
            cause: sum(row["seconds"] for row in times if row["cause"] == cause) for cause in DOWN_CAUSES
        },
        hosts=max((row["hosts"] for row in times), default=0),
        outages=outages.get("outages") or (0 if _measured(host_seconds) else None),
        outage_p50_seconds=p50,
        outage_p90_seconds=p90,
        outage_p99_seconds=p99,
        coverage=share(everything - host_seconds["unknown"], everything),
        is_too_few=_measured(host_seconds) < FEWEST_HOST_SECONDS,
    )


def _measured(seconds: dict[str, float]) -> float:
    return sum(value for state, value in seconds.items() if state not in ("planned", "unknown"))


def _available(seconds: dict[str, float] | None, *lost: str) -> float | None:
    if seconds is None or not _measured(seconds):
        return None
    return 1 - sum(seconds[state] for state in lost) / _measured(seconds)


def clusters_without_inventory(ledger: Ledger, scope: Scope) -> list[str]:
    """The clusters known only from an outage list, which lacks the hosts that never failed."""
    rows = scope.rows(
        ledger,
        f"""
        select distinct cluster from outage_records join hosts using (cluster, host)
        where origin = 'list' and {IN_FLEET} and cluster not in (select cluster from hosts where is_described)
        order by all
        """,
    )
    return [row["cluster"] for row in rows]
