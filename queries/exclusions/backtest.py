"""What the exclusion policy would have spared a fleet, and what it would have cost."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuledger.models.exclusion.claims import RISK_HOLD
from gpuledger.models.exclusion.history import HostHistory
from gpuledger.models.exclusion.replay import Span, stays_on_list
from gpuledger.models.exclusion.selection import groups_of
from gpuledger.models.settings.exclusion import ExclusionSettings
from gpuledger.models.stats.statistics import share, share_interval
from gpuledger.models.text.durations import DAY, HOUR
from gpuledger.queries.exclusions.history import host_histories
from gpuledger.queries.exclusions.scores import add_scores
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.backtest import FEWEST_FAILURES
from gpuledger.queries.reliability.risk_history import clusters_in
from gpuledger.queries.scope import IN_FLEET, SINCE, UNTIL, Row, Scope, as_it_was, data_span, in_period

# From a fault to the list that has it: one round of `sync`, and one of `exclude`.
DELAY = timedelta(minutes=15)

_FAILURES = f"""
select cluster, host, started_at as "at", reason, failure_id
from failures join host_spans using (cluster, host)
where {IN_FLEET} and is_in_fleet and {in_period("started_at")}
    and {as_it_was("started_at")}
"""
# A list steers placement only, so it spares a job only if it had the host when the job started.
_INTERRUPTIONS = f"""
select jobs.cluster, host, jobs.started_at as "at", job_id, attempt, job_submitted_at, jobs.gpus
from failure_attempts
join (
    select failure_id, cluster, host from failures join host_spans using (cluster, host)
    where {IN_FLEET} and {as_it_was("started_at")}
) using (failure_id, cluster, host)
join jobs using (attempt_id)
where jobs.gpus >= $large and jobs.ended_at >= {SINCE} and jobs.ended_at < {UNTIL}
"""


@dataclass(frozen=True)
class PolicyBacktest:
    failures: int
    # They struck a host that was on the list. They would still have happened, but under no new job.
    failures_avoided: int
    failures_avoided_share: float | None
    failures_avoided_share_low: float | None
    failures_avoided_share_high: float | None
    large_job_gpus: int
    # None when no job's size is known.
    large_job_interruptions: int | None
    large_job_interruptions_avoided: int | None
    # Time on the list while in service, and so given up.
    excluded_host_days: float
    excluded_gpu_hours: float | None
    capacity_share: float | None
    # 1 is what excluding as many hosts at random would avoid.
    times_random: float | None
    # How often a host went on the list.
    listings: int
    is_too_few: bool


def policy_backtest(
    ledger: Ledger, scope: Scope, settings: ExclusionSettings, workload_class: str | None = None
) -> PolicyBacktest:
    return policy_replay(ledger, scope, settings, workload_class)[0]


def policy_replay(
    ledger: Ledger, scope: Scope, settings: ExclusionSettings, workload_class: str | None = None
) -> tuple[PolicyBacktest, list[Row], list[Row], dict[tuple[str, str], list[Span]]]:
    """The backtest, the failures and interruptions that it avoided, and each host's stays on the list."""
    settings.policy_for(None, workload_class)
    stays: dict[tuple[str, str], list[Span]] = {}
    serving = excluded = 0.0
    gpu_seconds: list[float | None] = []
    for cluster in clusters_in(ledger, scope):
        oldest, newest = data_span(ledger, Scope(cluster))
        if oldest is None or newest is None:
            continue
        since, until = max(oldest, scope.since or oldest), min(newest, scope.until or newest)
        groups = groups_of(host_histories(ledger, [cluster], until), settings, workload_class)
        add_scores(ledger, groups, since - RISK_HOLD, until)
        for group in groups:
            listed = stays_on_list(group, until)
            for host in (host for host in group.hosts if scope.pool in (None, host.pool)):
                spans = [(start, end) for start, end in listed.get(host, ()) if end >= since]
                stays[cluster, host.host] = spans
                serving += _seconds_serving(host, since, until)
                if seconds := sum(_seconds_serving(host, max(start, since), end) for start, end in spans):
                    excluded += seconds
                    gpu_seconds.append(None if host.gpus is None else seconds * host.gpus)

    def avoided(rows: list[Row]) -> list[Row]:
        return [
            row
            for row in rows
            if any(
                start + DELAY <= row["at"] <= end
                for start, end in stays.get((row["cluster"], row["host"]), ())
            )
        ]

    failures = scope.rows(ledger, _FAILURES)
    interruptions = scope.rows(ledger, _INTERRUPTIONS, large=settings.large_job_gpus)
    has_jobs = scope.rows(ledger, "from jobs where gpus > 0 and coalesce(cluster = $cluster, true) limit 1")
    spared, cost = len(avoided(failures)), share(excluded, serving)
    low, high = share_interval(spared, len(failures))
    result = PolicyBacktest(
        failures=len(failures),
        failures_avoided=spared,
        failures_avoided_share=share(spared, len(failures)),
        failures_avoided_share_low=low,
        failures_avoided_share_high=high,
        large_job_gpus=settings.large_job_gpus,
        large_job_interruptions=len(interruptions) if has_jobs else None,
        large_job_interruptions_avoided=len(avoided(interruptions)) if has_jobs else None,
        excluded_host_days=excluded / DAY,
        excluded_gpu_hours=None if None in gpu_seconds else sum(filter(None, gpu_seconds)) / HOUR,
        capacity_share=cost,
        times_random=share(spared, len(failures) * (cost or 0)),
        listings=sum(map(len, stays.values())),
        is_too_few=len(failures) < FEWEST_FAILURES,
    )
    return result, avoided(failures), avoided(interruptions), stays


def _seconds_serving(host: HostHistory, since: datetime, until: datetime) -> float:
    """The seconds that a host was in the fleet and in no outage. Outage records can overlap."""
    reached, until = max(since, host.known_from), min(until, host.gone_at)
    total = timedelta()
    for outage in host.outages:
        total += max(min(outage.at, until) - reached, timedelta())
        reached = max(reached, outage.until)
    return (total + max(until - reached, timedelta())).total_seconds() if host.is_schedulable else 0
