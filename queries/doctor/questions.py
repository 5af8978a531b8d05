"""Which questions the data can answer, and how to get the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuledger.models.text.durations import DAY, format_duration
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.schedulers import how_to_load, only_scheduler

Answer = Literal["yes", "partly", "no"]
# Nine weeks before the first cut-off, and the week that it predicts.
BACKTEST_DAYS = 70

_DATA_COUNTS = """
-- One row per cluster: how much there is of each thing that an answer needs.
with seen as (
    select cluster, host, list(subject) as subjects
    from (select distinct cluster, host, subject from coverage) group by all
),

seen_everywhere as (
    select cluster, list(distinct subject) as subjects from coverage where host is null group by all
),

fleet as (
    select
        cluster,
        gpus,
        gpus is distinct from 0 as may_have_gpus,
        list_concat(seen.subjects, if(is_listed, everywhere.subjects, [])) as subjects
    from hosts
    left join seen using (cluster, host)
    left join seen_everywhere as everywhere using (cluster)
    where is_in_fleet
),

host_counts as (
    select
        cluster,
        count(*) as hosts,
        count(gpus) as with_gpu_count,
        count(*) filter (may_have_gpus) as gpu_hosts,
        count(*) filter (list_contains(subjects, 'state')) as with_state,
        count(*) filter (may_have_gpus and list_has_any(subjects, ['kernel', 'metrics'])) as with_evidence,
        count(*) filter (may_have_gpus and list_contains(subjects, 'metrics')) as with_metrics
    from fleet
    group by cluster
),

watched_jobs as (
    select
        cluster,
        count(*) as failed_jobs,
        count(*) filter (ended_at >= since and started_at <= until) as watched_jobs
    from jobs
    left join (
        select cluster, min(started_at) as since, max(ended_at) as until
        from coverage where subject in ('kernel', 'metrics') group by all
    ) using (cluster)
    where cause is not null and started_at is not null
    group by cluster
)

select
    cluster,
    coalesce(columns(host_counts.* exclude (cluster)), 0),
    coalesce(failed_jobs, 0) as failed_jobs,
    coalesce(watched_jobs, 0) as watched_jobs,
    cluster in (select distinct cluster from jobs) as has_jobs,
    (select count(*) from drains where cluster = clusters.cluster) as drains,
    (select count(*) from drains where cluster = clusters.cluster and is_measurable) as timed_drains,
    exists (from coverage where cluster = clusters.cluster and subject = 'drains') as sees_drains,
    (select count(*) from failures where cluster = clusters.cluster) as failures,
    coalesce(seconds_between(first_at, last_at), 0) as history_seconds,
    coalesce(seconds_between(covered_to, max(last_at) over ()), 0) as silent_seconds
from clusters
left join host_counts using (cluster)
left join watched_jobs using (cluster)
where coalesce(cluster = $cluster, true)
order by cluster
"""
_OR_SYNC = "Or add [[slurm]] or [[kubernetes]] to gpuledger.toml and run `gpuledger sync`."
_EVIDENCE = "Run `gpuledger ingest kernel LOG_FOLDER` or `gpuledger ingest prometheus URL`."


@dataclass(frozen=True)
class Question:
    cluster: str
    question: str
    answerable: Answer
    # Both are None when it can be answered in full.
    lacking: str | None
    fix: str | None


@dataclass(frozen=True)
class _DataCounts:
    cluster: str
    hosts: int
    with_gpu_count: int
    gpu_hosts: int
    with_state: int
    with_evidence: int
    with_metrics: int
    failed_jobs: int
    watched_jobs: int
    has_jobs: bool
    drains: int
    timed_drains: int
    sees_drains: bool
    failures: int
    history_seconds: float
    # From the end of its host states to the newest data of the chosen clusters.
    silent_seconds: float


def questions(ledger: Ledger, cluster: str | None) -> list[Question]:
    clusters = [_DataCounts(**row) for row in ledger.rows(_DATA_COUNTS, cluster=cluster)]
    return [
        Question(counts.cluster, question, answer, *((None, None) if answer == "yes" else (lacking, fix)))
        for counts in clusters
        for question, answer, lacking, fix in _judge(ledger, counts)
    ]


def _judge(ledger: Ledger, counts: _DataCounts) -> Iterator[tuple[str, Answer, str, str]]:
    to_load = how_to_load(ledger, counts.cluster)
    or_sync = "" if only_scheduler(ledger, counts.cluster) == "k8s" else f" {_OR_SYNC}"
    availability = (*_states(counts), to_load.states + or_sync)
    yield "Were the hosts available?", *availability
    gpu_counts = (
        *_share(counts.with_gpu_count, counts.hosts, "No GPU count"),
        "Run `gpuledger ingest hosts FILE` on a table with the columns host and gpus.",
    )
    needs_state = availability[0] != "yes" and gpu_counts[0] != "no"
    yield "Were the GPUs available?", *(availability if needs_state else gpu_counts)
    no_jobs = ("No jobs are loaded.", to_load.jobs + or_sync)
    yield "How many jobs succeeded?", "yes" if counts.has_jobs else "no", *no_jobs
    yield "Why did each job fail?", *(_attribution(counts) if counts.has_jobs else ("no", *no_jobs))
    yield "Where did drain time go?", *_drain_timing(counts), to_load.drains
    yield (
        "Which hosts should stay out?",
        *_share(counts.with_evidence, counts.gpu_hosts, "No kernel log or GPU metric", bool(counts.failures)),
        _EVIDENCE,
    )
    yield (
        "Are GPUs wearing out or overheating?",
        *_share(counts.with_metrics, counts.gpu_hosts, "No GPU metrics"),
        "Run dcgm-exporter or `gpuledger agent` on each host, then `gpuledger ingest prometheus URL`.",
    )
    yield (
        "Does the risk ranking beat simple rules?",
        "yes" if counts.failures and counts.history_seconds >= BACKTEST_DAYS * DAY else "no",
        f"A backtest needs {BACKTEST_DAYS} days with failures in them; "
        f"days loaded: {counts.history_seconds // DAY:,.0f}, failures: {counts.failures:,}.",
        to_load.states,
    )


def _states(counts: _DataCounts) -> tuple[Answer, str]:
    answer, lacking = _share(counts.with_state, counts.hosts, "No record of being in or out of service")
    if answer == "yes" and counts.silent_seconds > DAY:
        return "partly", f"Host states end {format_duration(counts.silent_seconds)} before the newest data."
    return answer, lacking


def _attribution(counts: _DataCounts) -> tuple[Answer, str, str]:
    """How far job failures can be attributed, what is lacking, and the fix.

    The scheduler's own verdict is always there, but alone it leaves most failures unexplained.
    """
    answer, lacking = _share(counts.with_evidence, counts.gpu_hosts, "No kernel log or GPU metric", True)
    if answer == "yes" and (unwatched := counts.failed_jobs - counts.watched_jobs):
        answer = "partly"
        lacking = f"No log or metric spans {unwatched:,} of {counts.failed_jobs:,} failed attempts."
    return answer, f"{lacking} A failure there may get no cause.", _EVIDENCE


def _drain_timing(counts: _DataCounts) -> tuple[Answer, str]:
    if not counts.drains:
        return "yes" if counts.sees_drains else "no", "No source records drain requests."
    untimed = f"{counts.drains - counts.timed_drains:,} of {counts.drains:,} drains"
    return _answer(
        counts.timed_drains, counts.drains
    ), f"No request time, or no word of the jobs, for {untimed}."


def _share(hosts: int, of: int, what: str, has_fallback: bool = False) -> tuple[Answer, str]:
    answer = _answer(hosts, of)
    lacking = f"{what} for {of - hosts:,} of {of:,} hosts." if hosts else f"{what} for any host."
    return "partly" if answer == "no" and has_fallback else answer, lacking


def _answer(have: int, need: int) -> Answer:
    return "no" if not have else "partly" if have < need else "yes"
