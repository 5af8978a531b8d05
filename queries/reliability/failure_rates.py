"""How often hosts fail, and for how long."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gpuledger.models.stats.statistics import count_interval, share
from gpuledger.models.text.durations import DAY
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import (
    COUNTED_HOSTS,
    EVERYTHING,
    HOST_TIME,
    IN_FLEET,
    Row,
    Scope,
    Split,
    as_it_was,
    group_of,
    in_period,
)

FEWEST_FAILURES = 5
# Only a host in service can fail, and only observed time can be counted.
IS_EXPOSED = "state in ('up', 'faulty', 'draining')"
FAILURES = f"""(
    select failures.*, pool, model, rack, gpus from failures join host_spans using (cluster, host)
    where {COUNTED_HOSTS} and {in_period("started_at")}
        and {as_it_was("started_at")}
)"""


@dataclass(frozen=True)
class FailureRate:
    group: str
    # A shared event is one failure, of many hosts.
    failures: int
    host_failures: int
    # Seen while the host's state was unknown, and so left out of the rate.
    uncovered_failures: int
    host_days: float
    per_1000_host_days: float | None
    per_1000_host_days_low: float | None
    per_1000_host_days_high: float | None
    # For one host.
    mtbf_seconds: float | None
    mttr_seconds: float | None
    repairs: int
    open_repairs: int
    coverage: float | None
    is_too_few: bool


@dataclass(frozen=True)
class SharedEvent:
    cluster: str
    started_at: datetime
    hosts: list[str]
    racks: list[str]
    cause: str
    reason: str | None
    shared_event_id: int


def failure_rate(ledger: Ledger, scope: Scope) -> FailureRate:
    return failure_rates_by(ledger, scope, None)[0]


def failure_rates_by(ledger: Ledger, scope: Scope, by: Split | Literal["family"] | None) -> list[FailureRate]:
    """The failure rate of each group, highest first. Every family has the same exposure."""
    host_group = group_of(None if by == "family" else by)
    exposures = scope.rows(
        ledger,
        f"""
        select {host_group} as "group", coalesce(sum(seconds) filter ({IS_EXPOSED}), 0) as exposed,
            coalesce(sum(seconds) filter (state != 'unknown'), 0) as seen, sum(seconds) as seconds
        from {HOST_TIME} group by all
        """,
    )
    counts = scope.rows(
        ledger,
        f"""
        with repairs as (
            select failure_id, bool_or(ended_at is null) as is_open,
                sum(seconds_between(started_at, ended_at)) as seconds
            from failure_outages join outages using (outage_id)
            where failure_id in (select failure_id from failures where {in_period("started_at")})
            group by all
        )
        select {"family" if by == "family" else host_group} as "group",
            count(distinct coalesce(shared_event_id, failure_id)) filter (is_covered) as failures,
            count(*) filter (is_covered) as host_failures, count(*) filter (not is_covered) as uncovered,
            avg(seconds) filter (not is_open) as mttr, count(*) filter (not is_open) as repairs,
            count(*) filter (is_open) as open_repairs
        from {FAILURES} left join repairs using (failure_id)
        group by all
        """,
    )
    exposure_of, count_of = ({row["group"]: row for row in rows} for rows in (exposures, counts))
    groups = (
        count_of.keys() if by == "family" else count_of.keys() | exposure_of.keys() if by else {EVERYTHING}
    )
    rates = [
        _rate(group, count_of.get(group, {}), exposure_of.get(EVERYTHING if by == "family" else group, {}))
        for group in groups
    ]
    return sorted(rates, key=lambda rate: (-(rate.per_1000_host_days or 0), rate.group))


def per_1000_host_days(failures: int, exposed_seconds: float) -> list[float | None]:
    """The rate, and the two ends of its interval."""
    return [share(count * 1000 * DAY, exposed_seconds) for count in (failures, *count_interval(failures))]


def _rate(group: str, count: Row, exposure: Row) -> FailureRate:
    failures, exposed = count.get("failures", 0), exposure.get("exposed", 0.0)
    rate, low, high = per_1000_host_days(failures, exposed)
    return FailureRate(
        group=group,
        failures=failures,
        host_failures=count.get("host_failures", 0),
        uncovered_failures=count.get("uncovered", 0),
        host_days=exposed / DAY,
        per_1000_host_days=rate,
        per_1000_host_days_low=low,
        per_1000_host_days_high=high,
        mtbf_seconds=share(exposed, failures) if exposed else None,
        mttr_seconds=count.get("mttr"),
        repairs=count.get("repairs", 0),
        open_repairs=count.get("open_repairs", 0),
        coverage=share(exposure.get("seen", 0), exposure.get("seconds", 0)),
        is_too_few=failures < FEWEST_FAILURES,
    )


def shared_events(ledger: Ledger, scope: Scope) -> list[SharedEvent]:
    """The events that took several hosts out together, largest first."""
    rows = scope.rows(
        ledger,
        f"""
        select cluster, min(started_at) as started_at, list_sort(list(distinct host)) as hosts,
            coalesce(list_sort(list(distinct rack) filter (rack is not null)), []) as racks,
            arg_min(cause, (started_at, host)) as cause, arg_min(reason, (started_at, host)) as reason,
            shared_event_id
        from {FAILURES} where shared_event_id is not null
        group by cluster, shared_event_id order by count(*) desc, 2, 1
        """,
    )
    return [SharedEvent(**row) for row in rows]


def gpus_per_host(ledger: Ledger, scope: Scope) -> int | None:
    """The commonest size of a GPU host."""
    rows = scope.rows(
        ledger,
        f"select gpus from hosts where {IN_FLEET} and gpus > 0 group by all order by count(*) desc, gpus",
    )
    return rows[0]["gpus"] if rows else None
