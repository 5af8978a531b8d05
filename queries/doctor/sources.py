"""How the latest reading of each source went."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gpuledger.models.ledger.failed_loads import read_failed_loads
from gpuledger.models.ledger.loads import COMMAND_LINE
from gpuledger.models.ledger.visits import read_visit
from gpuledger.models.text.durations import HOUR
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row

# Sources that `sync` visits every round, so that silence means it has stopped.
LIVE_KINDS = ("slurm", "k8s", "prometheus", "loki", "files")
STALE_AFTER_SECONDS = 2 * HOUR
REASONS_PER_SOURCE = 3

_SOURCES = """
-- One row per source. One that names no cluster owns its rows in every cluster that no namesake claims.
with latest as (
    select * replace (
        if(list_contains($visited::varchar[], source), greatest(read_at, $visited_at::timestamptz), read_at)
            as read_at
    )
    from readings
    where source != $typed_in
    qualify row_number() over (partition by cluster, kind, source order by read_at desc) = 1
),

spans as (
    select
        reading.cluster, reading.kind, reading.source,
        list(span.cluster) as clusters,
        min(span.first_at) as first_at,
        max(span.last_at) as last_at,
        sum(span.gaps)::bigint as gaps,
        max(span.longest_gap_seconds) as longest_gap_seconds
    from latest as reading
    join source_spans as span using (source)
    where span.cluster = reading.cluster
        or not exists (from latest where latest.source = span.source and latest.cluster = span.cluster)
    group by all
)

select
    cluster, kind, source,
    case
        when error is not null then 'failed'
        when list_contains($live_kinds, kind) and seconds_between(read_at, $now) > $stale_after then 'stale'
        when records_rejected > 0 then 'rejects'
        else 'ok'
    end as status,
    records_read, rows_kept, records_rejected, first_at, last_at,
    coalesce(gaps, 0) as gaps,
    longest_gap_seconds,
    read_at,
    greatest(0, seconds_between(read_at, $now)) as since_read_seconds,
    coalesce(string_split(notices, chr(10)), []) as notices,
    error
from latest
left join spans using (cluster, kind, source)
where coalesce(cluster = $cluster, true) or list_contains(clusters, $cluster)
order by list_position(['failed', 'stale', 'rejects', 'ok'], status), cluster, kind, source
"""

# A file that is read whole has only the rejects of its latest load; the others' add up over readings.
_OPEN_REJECTS = """(
    from rejects where list_contains($growing_kinds, kind)
    union all
    from rejects semi join (
        select kind, source, reject.line, text
        from (from landed.rejects union all from copies.rejects) as reject
        join landed.readings using (kind, source, load_id)
        where records_rejected > 0 and not list_contains($growing_kinds, kind)
    ) as own
        on (own.kind, own.source, own.line, own.text)
            is not distinct from (rejects.kind, rejects.source, rejects.line, rejects.text)
)"""
_GROWING_KINDS = [*LIVE_KINDS, "kernel"]

_REJECT_REASONS = rf"""
-- One row per source and reason. Reasons that differ only in a quoted value or a number are one.
select
    cluster, kind, source,
    count(*) as records,
    first(reason order by line, reason) as reason,
    min(line) as first_line
from {_OPEN_REJECTS}
group by cluster, kind, source, regexp_replace(reason, '''[^'']*''|"[^"]*"|\d+', '', 'g')
order by records desc, cluster, source, first_line
"""


@dataclass(frozen=True)
class Source:
    """How the latest reading of one source went.

    The counts are of the latest reading, which for a live source or a growing log is only the new part.
    """

    cluster: str
    kind: str
    source: str
    status: Literal["failed", "stale", "rejects", "ok"]
    records_read: int
    rows_kept: int
    records_rejected: int
    first_at: datetime | None
    last_at: datetime | None
    gaps: int
    longest_gap_seconds: float | None
    read_at: datetime
    since_read_seconds: float
    notices: list[str]
    error: str | None


@dataclass(frozen=True)
class RejectReason:
    cluster: str
    kind: str
    source: str
    records: int
    reason: str
    first_line: int | None


def sources(ledger: Ledger, now: datetime, cluster: str | None) -> list[Source]:
    """Each source's latest reading, worst first."""
    visit = read_visit(ledger.folder)
    rows = ledger.rows(
        _SOURCES,
        typed_in=COMMAND_LINE,
        visited=visit.sources,
        visited_at=visit.at,
        now=now,
        cluster=cluster,
        live_kinds=list(LIVE_KINDS),
        stale_after=STALE_AFTER_SECONDS,
    )
    read = [Source(**row) for row in rows]
    read_at = {each.source: each.read_at for each in read if not each.error}
    refused = [
        Source(
            load.cluster or "", load.kind, load.source, "failed", 0, 0, 0, None, None, 0, None, load.at,
            max(0, (now - load.at).total_seconds()), [], load.error,
        )
        for load in read_failed_loads(ledger.folder, now)
        if (cluster is None or load.cluster in (None, cluster))
        and read_at.get(load.source, load.at) <= load.at
    ]  # fmt: skip
    return refused + read


def reject_reasons(ledger: Ledger, of: Sequence[Source]) -> list[RejectReason]:
    """The commonest reasons for each source's rejects, and one entry for the rest, so that they add up."""
    found = defaultdict(list)
    for row in ledger.rows(_REJECT_REASONS, growing_kinds=_GROWING_KINDS):
        found[row["cluster"], row["kind"], row["source"]].append(RejectReason(**row))
    reasons = []
    # A refused load of a source is listed before its last reading, which has the rejects.
    for key, each in {(each.cluster, each.kind, each.source): each for each in of}.items():
        own = found[key]
        reasons += own[:REASONS_PER_SOURCE]
        # Only so many rejects of one reading are kept.
        total = max(each.records_rejected, sum(reason.records for reason in own))
        if rest := total - sum(reason.records for reason in own[:REASONS_PER_SOURCE]):
            reasons.append(RejectReason(*key, rest, "other reasons", None))
    return sorted(reasons, key=lambda reason: (reason.first_line is None, -reason.records))


def rejected_records(ledger: Ledger, cluster: str | None, limit: int) -> list[Row]:
    """The records that `reject_reasons` counts, as far as they were kept."""
    return ledger.rows(
        f"""
        select cluster, source, line, reason, text as message from {_OPEN_REJECTS}
        where coalesce(cluster = $cluster, true) order by source, line, text limit $limit
        """,
        growing_kinds=_GROWING_KINDS,
        cluster=cluster,
        limit=limit,
    )
