"""A claim under a service agreement: each outage, what was excluded and why, and the credit."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, tzinfo
from pathlib import PurePath

from gpuledger.models.errors import Refusal
from gpuledger.models.rules.catalog import EXCLUDED
from gpuledger.models.settings.slo import Contract
from gpuledger.models.stats.statistics import share
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.redaction import redacted
from gpuledger.models.text.tabular import format_time
from gpuledger.models.text.windows import calendar, months
from gpuledger.queries.availability import clusters_without_inventory
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import EVERYTHING, HOST_TIME, Row, Scope, data_span

# Landing exactly on a tier's bound is not below it, whatever floating point makes of the share.
_ROUNDING = 1e-12
_CUT = f"""(
    select *, overlap_seconds(started_at, ended_at, opens_at, closes_at) as month_seconds
    from {HOST_TIME}
    join (select unnest($names) as month, unnest($starts) as opens_at, unnest($ends) as closes_at)
        on started_at < closes_at and ended_at > opens_at
)"""
_OUTAGES = f"""
with planned as (select cluster, host, started_at, outage_id as planned_id from outages where is_planned),
spans as (
    select month, coalesce(outage_id, planned_id) as outage_id,
        greatest(span.started_at, opens_at) as opens_at, least(ended_at, closes_at) as closes_at
    from (from {_CUT} where state in ('down', 'planned')) as span
    asof left join planned
        on planned.cluster = span.cluster and planned.host = span.host
            and span.started_at >= planned.started_at
),
listed as (from outages where outage_id in (select outage_id from spans)),
own_records as (
    select outage_id, record.source, record.line, record.started_at,
        coalesce(record.ended_at, distant_future()) as ended_at,
        -- A record that names no cause goes with its outage.
        if(
            record.cause = 'unknown' or listed.cause = '{EXCLUDED}',
            {{'cause': listed.cause, 'reason': listed.reason}},
            {{'cause': record.cause, 'reason': record.reason}}
        ) as said,
        not list_contains($excluded_causes::varchar[], said['cause']) as is_claimable
    from listed
    join outage_records as record
        on record.cluster = listed.cluster and record.host = listed.host
            and record.is_planned = listed.is_planned
            and (record.family = '{EXCLUDED}') = (listed.family = '{EXCLUDED}')
            and record.started_at between listed.started_at and coalesce(listed.ended_at, distant_future())
),
-- An outage's time is claimable while any claimable record of it is open.
claimable as (
    select month, outage_id, sum(overlap_seconds(opens_at, closes_at, starts_at, ended_at)) as seconds
    from (
        select outage_id, ended_at, greatest(started_at, max(ended_at) over (
            partition by outage_id order by started_at, ended_at
            rows between unbounded preceding and 1 preceding
        )) as starts_at
        from own_records where is_claimable
    )
    join spans using (outage_id)
    where starts_at < ended_at
    group by all
),
records as (
    select outage_id, is_claimable,
        unnest(first(said order by said['cause'] = 'unknown', started_at, said)),
        list({{'source': source, 'line': line}} order by started_at, source, line) as places
    from own_records group by outage_id, is_claimable
),
counted as (
    select month, outage_id, cause, reason, places,
        if(is_claimable, 0, total) + if(is_claimable, 1, -1) * coalesce(claimable.seconds, 0) as seconds
    from (select month, outage_id, sum(seconds_between(opens_at, closes_at)) as total from spans group by all)
    join records using (outage_id)
    left join claimable using (month, outage_id)
),
signals as (
    select outage_id,
        {{'at': started_at, 'name': event_name(kind, code), 'message': message,
            'source': source, 'line': line}} as signal
    from failure_outages
    join (select failure_id, incident_id from failures) using (failure_id)
    join incidents using (incident_id)
)
select month, cluster, host, started_at, ended_at, seconds, cause, reason, is_planned, places, signal,
    seconds_between(started_at, coalesce(ended_at, last_at)) as whole_seconds
from counted
join (select * exclude (cause, reason) from listed) using (outage_id)
join clusters using (cluster)
left join signals using (outage_id)
where seconds > 0.001
order by month, started_at, cluster, host, is_planned, cause
"""


@dataclass(frozen=True)
class ClaimOutage:
    month: str
    cluster: str
    host: str
    # Of the whole outage. `seconds` is the part of it that is on record for this month.
    started_at: datetime
    ended_at: datetime | None
    seconds: float
    cause: str | None
    reason: str | None
    excluded_because: str | None
    evidence: list[str]


@dataclass(frozen=True)
class Credit:
    """One month, of the fleet or of one host.

    The `_low` and `_high` ends take unknown time as all down or all up. A credit is given only if it is the
    same at both.
    """

    month: str
    cluster: str | None
    host: str
    measured_seconds: float
    # The sums of the outages that are claimed, and of those that are excluded.
    down_seconds: float
    unclaimed_seconds: float
    unknown_seconds: float
    availability: float | None
    availability_low: float | None
    availability_high: float | None
    credit_share: float | None
    credit_share_low: float | None
    credit_share_high: float | None
    credit: float | None
    credit_low: float | None
    credit_high: float | None


@dataclass(frozen=True)
class Claim:
    since: datetime
    until: datetime
    credits: list[Credit]
    outages: list[ClaimOutage]
    excluded: list[ClaimOutage]

    @property
    def outage_count(self) -> int:
        """An outage that spans two months has two rows, and counts once."""
        return len({(each.cluster, each.host, each.started_at) for each in self.outages})

    @property
    def credit_range(self) -> tuple[float, float]:
        """The least and the most that all months add up to."""
        return (
            sum(each.credit_low or 0 for each in self.credits),
            sum(each.credit_high or 0 for each in self.credits),
        )


def contract_for(scope: Scope, contracts: list[Contract]) -> Contract:
    """The contract that the scope's cluster and pool name. With none in the settings, one with no tiers."""
    if not contracts:
        return Contract(cluster=scope.cluster, pool=scope.pool)
    fitting = [
        each
        for each in contracts
        if scope.cluster in (None, each.cluster) and scope.pool in (None, each.pool)
    ]
    exact = [each for each in fitting if (each.cluster, each.pool) == (scope.cluster, scope.pool)]
    if len(exact or fitting) == 1:
        return (exact or fitting)[0]
    choices = "; ".join(
        " ".join(f"--{kind} {name}" for kind in ("cluster", "pool") if (name := getattr(each, kind)))
        or "no --cluster or --pool"
        for each in contracts
    )
    raise Refusal(f"A claim is for the hosts of exactly one [[slo.contract]]. Give one of: {choices}.")


def sla_claim(ledger: Ledger, scope: Scope, contract: Contract, zone: tzinfo) -> Claim:
    """The claim for each calendar month that the period touches. Tiers are for whole months."""
    scope = replace(scope, cluster=contract.cluster, pool=contract.pool)
    since, until = data_span(ledger, scope)
    if since is None or until is None or since >= until:
        raise Refusal("The ledger has no records of that time. Give the month with --from and --to.")
    since = calendar("month", since + timedelta(microseconds=1), zone).since
    spans = [span for span in months(since, until + timedelta(days=32), zone) if span[1] < until]
    names, starts, ends = map(list, zip(*spans, strict=True))
    scope, cuts = (
        replace(scope, since=since, until=ends[-1]),
        {"names": names, "starts": starts, "ends": ends},
    )
    rows = scope.rows(ledger, _OUTAGES, excluded_causes=contract.excluded_causes, **cuts)
    outages = [_outage(row, contract, zone) for row in rows]
    is_each = contract.per == "host"
    lacks_hosts = not is_each and bool(clusters_without_inventory(ledger, scope))
    unit = "cluster, host" if is_each else f"$cluster::varchar as cluster, '{EVERYTHING}' as host"
    times = scope.rows(
        ledger,
        f"""
        select month, {unit}, sum(month_seconds) as seconds,
            sum(if(state = 'planned', month_seconds, 0)) as planned_seconds,
            sum(if(state = 'unknown', month_seconds, 0)) as unknown_seconds
        from {_CUT} group by all order by all
        """,
        **cuts,
    )
    outages_of = defaultdict(list)
    for each in outages:
        outages_of[
            each.month, *((each.cluster, each.host) if is_each else (scope.cluster, EVERYTHING))
        ].append(each)
    return Claim(
        since,
        ends[-1],
        [
            _credit(row, outages_of[row["month"], row["cluster"], row["host"]], contract, lacks_hosts)
            for row in times
        ],
        [each for each in outages if not each.excluded_because],
        [each for each in outages if each.excluded_because],
    )


def _outage(row: Row, contract: Contract, zone: tzinfo) -> ClaimOutage:
    evidence = list(dict.fromkeys(filter(None, map(_place, row["places"] or []))))
    if signal := row["signal"]:
        # The claim goes to a supplier, and a log line can name a user's program.
        line = redacted(signal["message"] or "")
        evidence.append(f"{signal['name']} at {format_time(signal['at'], zone)}, {_place(signal)}: {line}")
    shown = ("month", "cluster", "host", "started_at", "ended_at", "seconds", "cause", "reason")
    return ClaimOutage(
        **{name: row[name] for name in shown},
        excluded_because=_why_excluded(row, contract),
        evidence=evidence,
    )


def _place(record: Row) -> str:
    name = record["source"] and PurePath(record["source"]).name
    return ":".join(str(part) for part in (name, record["line"]) if part)


def _why_excluded(outage: Row, contract: Contract) -> str | None:
    shortest = contract.shortest_outage.total_seconds()
    if outage["is_planned"]:
        return "planned"
    if outage["cause"] == EXCLUDED:
        return "drained by gpuledger"
    if outage["cause"] in contract.excluded_causes:
        return f"the contract excludes the cause {outage['cause']}"
    if shortest and outage["whole_seconds"] < shortest:
        return f"shorter than {format_duration(shortest)}"
    return None


def _credit(time: Row, outages: list[ClaimOutage], contract: Contract, lacks_hosts: bool) -> Credit:
    unknown = time["unknown_seconds"]
    measured = time["seconds"] - unknown - (0 if contract.maintenance == "up" else time["planned_seconds"])
    down = sum(each.seconds for each in outages if not each.excluded_because)
    worst, best = (share(measured - down + up, measured + unknown) for up in (0, unknown))
    if lacks_hosts:
        # Any number of hosts that never failed may be missing.
        best = 1.0
    low, high = _tier(contract, best), _tier(contract, worst)
    settled = low if low == high else None

    def money(part: float | None) -> float | None:
        return None if part is None or contract.monthly_fee is None else round(part * contract.monthly_fee, 2)

    return Credit(
        month=time["month"],
        cluster=time["cluster"],
        host=time["host"],
        measured_seconds=measured,
        down_seconds=down,
        unclaimed_seconds=sum(each.seconds for each in outages if each.excluded_because),
        unknown_seconds=unknown,
        availability=share(measured - down, measured),
        availability_low=worst,
        availability_high=best,
        credit_share=settled,
        credit_share_low=low,
        credit_share_high=high,
        credit=money(settled),
        credit_low=money(low),
        credit_high=money(high),
    )


def _tier(contract: Contract, availability: float | None) -> float | None:
    if not contract.tiers:
        return None
    # With no time to measure, the whole month was planned, and nothing is owed.
    reached = 1 if availability is None else availability
    return max((tier.credit for tier in contract.tiers if reached < tier.below - _ROUNDING), default=0.0)
