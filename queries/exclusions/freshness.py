"""How old the data of each host and cluster was at some time, by the times in the data itself."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

import polars as pl

from gpuledger.models.exclusion.health import Sighting
from gpuledger.models.exclusion.listing import Freshness
from gpuledger.models.text.durations import DAY, format_duration
from gpuledger.queries.exclusions.history import rows_of
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Scope, cluster_spans

USUAL_MAX_AGE_SECONDS = DAY
LONGEST_SILENCE_SECONDS = 7 * DAY
SILENCES_REMEMBERED = 20

# A span that ends far in the future comes from a wrong clock or year, and vouches for nothing.
_SEEN = """(
    select cluster, host, subject, started_at, least(ended_at, $now) as seen_at from coverage
    where started_at <= $now and ended_at <= plus_seconds(now(), 86400)
)"""

_HOSTS = f"""
-- One row per host: the time that its data reaches, and the age that it may have.
with fleet as (
    select cluster, host, is_schedulable, gpus = 0 as is_without_gpus,
        is_in_fleet and is_schedulable and coalesce(in_service_from <= $now, true)
            and coalesce(in_service_to >= $now, true) as is_current
    from hosts where list_contains($clusters, cluster)
),

seen as (
    select cluster, host, subject, min(started_at) as first_at, max(seen_at) as seen_at
    from {_SEEN} group by all
),

last_events as (
    select cluster, host, max(occurred_at) as event_at,
        min(occurred_at) filter (origin = 'kernel') as first_logged_at,
        max(occurred_at) filter (origin = 'kernel') as logged_at
    from events where occurred_at <= $now group by all
),

last_outages as (
    select cluster, host, max(least(ended_at, $now)) as out_at,
        max(least(ended_at, $now)) filter (family != 'excluded') as taken_out_at
    from outage_records where started_at <= $now group by all
),

-- Logs or metrics are a feed if they come from most hosts. A log with nothing but trouble in it is none.
feeds as (
    select cluster, subject, max(seen_at, 2)[-1] as feed_at
    from seen
    join fleet using (cluster, host)
    join (
        select cluster, coalesce(nullif(count(*) filter (is_without_gpus is not true), 0), count(*)) as hosts
        from fleet where is_current group by all
    ) using (cluster)
    left join last_events using (cluster, host)
    where subject in ('kernel', 'metrics', 'journal') and is_current
    group by cluster, subject, hosts
    having hosts / 2 <= count(*) filter (
        subject != 'kernel' or logged_at is null
        or greatest(seconds_between(first_at, first_logged_at), seconds_between(logged_at, seen_at)) > 600
    )
),

-- Each of these reports whether or not anything is wrong, so none may have stopped.
steady as (
    select fleet.cluster, fleet.host, 'scheduler data' as source, max(seen_at) as seen_at
    from (
        select cluster, fleet.host, seen_at from seen join fleet using (cluster)
        where seen.host is null and subject in ('jobs', 'drains', 'state')
        union all
        select cluster, host, seen_at from seen where subject in ('jobs', 'drains')
    )
    join fleet using (cluster, host)
    where is_schedulable
    group by all
    union all
    -- A host that is out may be off, and a kernel can be quiet for days while the feed goes on.
    select cluster, host, if(subject = 'kernel', 'kernel log', subject || ' data'), least(
        greatest(seen_at, feed_at),
        if(
            subject = 'kernel',
            plus_seconds(greatest(seen_at, out_at), greatest($longest - $allowed, 0)),
            greatest(seen_at, taken_out_at)
        )
    )
    from seen join feeds using (cluster, subject) left join last_outages using (cluster, host)
),

unsteady as materialized (from fleet anti join (select distinct cluster from steady) using (cluster)),

problems as (
    select cluster, started_at as seen_at from incidents
    semi join (from unsteady where is_current) using (cluster, host)
    union select cluster, started_at from outages semi join unsteady using (cluster)
),

-- With nothing steady, any host's trouble shows that the log or list is kept, however rare that is.
sparse as (
    select cluster, seen_at as trouble_at,
        greatest($allowed, least(2 * coalesce(longest_silence, 0), $longest * (not $is_age_given)::int))
            as quiet_seconds
    from (
        select cluster, max(seen_at) as seen_at
        from (
            select cluster, host, seen_at from seen union all select cluster, host, logged_at from last_events
        )
        semi join (from unsteady where is_current) using (cluster, host)
        group by cluster
    )
    left join (
        select cluster, max(seconds) as longest_silence
        from (
            select cluster,
                seconds_between(lag(seen_at) over (partition by cluster order by seen_at), seen_at) as seconds
            from (
                select cluster, unnest(max(seen_at, $remembered + 1)) as seen_at
                from problems where seen_at <= $now group by cluster
            )
        )
        group by all
    ) using (cluster)
)

select
    cluster, host, is_current and is_without_gpus is not true as is_counted,
    coalesce(source, 'data') as source,
    coalesce(oldest_at, greatest(trouble_at, own_at, event_at)) as seen_at,
    coalesce(quiet_seconds, $allowed) as allowed_seconds
from fleet
left join (
    select cluster, host, min(seen_at) as oldest_at, first(source order by seen_at, source) as source
    from steady group by all
) using (cluster, host)
left join (select cluster, host, max(seen_at) as own_at from seen group by all) using (cluster, host)
left join last_events using (cluster, host)
left join sparse using (cluster)
order by fleet.cluster, seen_at nulls first, source
"""


@dataclass(frozen=True)
class Lag:
    cluster: str
    subject: str
    age_seconds: float

    @property
    def note(self) -> str:
        return (
            f"The {self.subject} data of cluster {self.cluster} ended {format_duration(self.age_seconds)} "
            "earlier, so what happened since may be missing."
        )


def sightings(
    ledger: Ledger, now: datetime, max_age: timedelta | None, clusters: list[str]
) -> tuple[list[Freshness], dict[tuple[str, str], Sighting]]:
    """Each cluster's freshness, which is that of its median GPU host, and each host's."""
    rows = _hosts_seen(ledger, now, max_age, clusters)
    # Most hosts share theirs.
    sighting = cache(lambda source, at, seconds: Sighting(at and at + timedelta(seconds=seconds), source))
    hosts = {(cluster, host): sighting(*seen) for cluster, host, _, *seen in rows_of(rows)}
    return _ages(rows, now, max_age, clusters), hosts


def freshness(
    ledger: Ledger, now: datetime, max_age: timedelta | None, clusters: list[str] | None = None
) -> list[Freshness]:
    """That of these clusters, or of all."""
    clusters = clusters or [
        row["cluster"] for row in ledger.rows("select cluster from clusters order by all")
    ]
    return _ages(_hosts_seen(ledger, now, max_age, clusters), now, max_age, clusters)


def is_any_fresh(ledger: Ledger, now: datetime, max_age: timedelta | None, cluster: str | None) -> bool:
    """Whether that cluster is, or any. Only those with data of an age that can be fresh are looked at."""
    oldest = now - timedelta(seconds=max(_allowed_seconds(max_age), LONGEST_SILENCE_SECONDS))
    spans = cluster_spans(ledger, Scope(cluster))
    newest_first = sorted(((last, name) for name, (_, last) in spans.items() if last >= oldest), reverse=True)
    return any(not freshness(ledger, now, max_age, [name])[0].is_stale for _, name in newest_first)


def _allowed_seconds(max_age: timedelta | None) -> float:
    return max_age.total_seconds() if max_age else USUAL_MAX_AGE_SECONDS


def _hosts_seen(
    ledger: Ledger, now: datetime, max_age: timedelta | None, clusters: list[str]
) -> pl.DataFrame:
    return ledger.frame(
        _HOSTS,
        now=now,
        clusters=clusters or [""],
        allowed=_allowed_seconds(max_age),
        is_age_given=max_age is not None,
        longest=LONGEST_SILENCE_SECONDS,
        remembered=SILENCES_REMEMBERED,
    )


def _ages(
    hosts: pl.DataFrame, now: datetime, max_age: timedelta | None, clusters: list[str]
) -> list[Freshness]:
    is_counted = pl.col("is_counted")
    medians = (
        hosts.filter(is_counted == is_counted.any().over("cluster"))
        .group_by("cluster")
        .agg(pl.col("source", "seen_at", "allowed_seconds").get((pl.len() - 1) // 2))
        .rows_by_key("cluster", unique=True)
    )
    ages = []
    for cluster in clusters:
        source, seen_at, seconds = medians.get(cluster, (None, None, _allowed_seconds(max_age)))
        age = seen_at and (now - seen_at).total_seconds()
        is_stale = age is None or age > seconds
        ages.append(Freshness(cluster, seen_at, age, seconds, is_stale, source if is_stale else None))
    return ages


def lags(ledger: Ledger, now: datetime, of: list[Freshness]) -> list[Lag]:
    """Each kind of data that stopped while others went on."""
    fresh = {each.cluster: each.max_age_seconds for each in of if not each.is_stale}
    rows = ledger.rows(
        f"select cluster, subject, seconds_between(max(seen_at), $now) as age_seconds from {_SEEN} "
        "where subject != 'drains' group by all order by all",
        now=now,
    )
    # A kernel log or an outage list can be quiet for days with nothing wrong.
    quiet = {"kernel": LONGEST_SILENCE_SECONDS, "state": LONGEST_SILENCE_SECONDS}
    return [
        lag
        for lag in (Lag(**row) for row in rows)
        if lag.cluster in fresh and lag.age_seconds > max(fresh[lag.cluster], quiet.get(lag.subject, 0))
    ]
