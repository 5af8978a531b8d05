"""How old a cluster's data was at some time, by the times in the data itself."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuledger.models.exclusion.listing import Freshness
from gpuledger.models.text.durations import DAY, format_duration
from gpuledger.queries.ledger import Ledger

USUAL_MAX_AGE_SECONDS = DAY
LONGEST_SILENCE_SECONDS = 7 * DAY
SILENCES_REMEMBERED = 20

# A span that ends far in the future comes from a wrong clock or year, and vouches for nothing.
_SEEN = """(
    select cluster, subject, least(ended_at, $now) as seen_at from coverage
    where started_at <= $now and ended_at <= plus_seconds(now(), 86400)
)"""

# Nothing older than this can be any cluster's newest, which spares reading the times of most jobs.
_FLOOR = f"""
select min(coalesce(seen_at, distant_past())) as seen_at
from clusters left join (select cluster, max(seen_at) as seen_at from {_SEEN} group by all) using (cluster)
"""

_NEWEST = f"""
-- One row per cluster.
with moments as (
    select cluster, seen_at from {_SEEN}
    union all select cluster, occurred_at from events
    union all select cluster, started_at from jobs
    union all select cluster, ended_at from jobs
    union all select cluster, moment
    from (
        select *, unnest([started_at, ended_at]) as moment from outage_records
        where greatest(started_at, ended_at) >= $floor
    )
    where origin not in ('reservation', 'statement') and (moment > booked_at) is not true
    union all select cluster, requested_at from drains
),

newest as (
    select cluster, max(seen_at) as newest_at from moments where seen_at between $floor and $now group by all
),

-- Jobs, metrics and a polled scheduler report whether or not anything is wrong.
steady as (select distinct cluster from {_SEEN} where subject in ('jobs', 'metrics', 'drains')),

problems as (
    select cluster, started_at as seen_at from incidents anti join steady using (cluster)
    union select cluster, started_at from outages anti join steady using (cluster)
),

silences as (
    select cluster,
        seconds_between(lag(seen_at) over (partition by cluster order by seen_at), seen_at) as seconds
    from (
        select cluster, unnest(max(seen_at, $remembered + 1)) as seen_at
        from problems where seen_at <= $now group by cluster
    )
)

select cluster, newest_at, seconds_between(newest_at, $now) as age_seconds, longest_silence
from clusters
left join newest using (cluster)
left join (select cluster, max(seconds) as longest_silence from silences group by all) using (cluster)
order by cluster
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


def freshness(ledger: Ledger, now: datetime, max_age: timedelta | None) -> list[Freshness]:
    """The age of each cluster's data, and whether that is stale.

    A log or an outage list speaks only of trouble, so it may be silent twice as long as of late.
    """
    judged = []
    floor = ledger.frame(_FLOOR, now=now).item()
    for row in ledger.rows(_NEWEST, now=now, floor=floor, remembered=SILENCES_REMEMBERED):
        quiet = min(2 * (row.pop("longest_silence") or 0), LONGEST_SILENCE_SECONDS)
        allowed = max_age.total_seconds() if max_age else max(USUAL_MAX_AGE_SECONDS, quiet)
        is_stale = row["age_seconds"] is None or row["age_seconds"] > allowed
        judged.append(Freshness(**row, max_age_seconds=allowed, is_stale=is_stale))
    return judged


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
