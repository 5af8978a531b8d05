"""Why one job failed: every attempt, with its verdict and the evidence."""

import re
from dataclasses import dataclass
from datetime import datetime

from gpuledger.models.errors import Refusal
from gpuledger.models.rules.catalog import PLATFORM_CAUSES
from gpuledger.queries.browse.next_steps import next_steps
from gpuledger.queries.exclusions.stragglers import Straggler, stragglers
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Row, Scope

_ATTEMPTS = """
    select jobs.* exclude (source, line), verdicts.evidence, verdicts.source, verdicts.line,
        -- An override is dated when it was written, which may be months after the job.
        if(verdicts.rule = 'override', null, verdicts.evidence_at) as evidence_at
    from jobs left join verdicts using (attempt_id, cluster, job_id)
    where ($cluster::varchar is null or cluster = $cluster) and ({})
    order by submitted_at"""
_BY_ID = """
    $name = job_id or (scheduler = 'k8s' and $name = split_part(job_id, '/', 2))
    or $name in (raw_id, split_part(split_part(job_id, '_', 1), '+', 1))"""
# As sacct prints a step: 4711.0, 4711_2.batch.
_STEP = re.compile(r"(\d[\d_+]*)\.[\w+]+")
# A job's name may have been used again since. A pod that never got a host has no placement.
_BY_POD = """
    (cluster, job_id, job_submitted_at) in (
        select job.cluster, job.job_id, job.job_submitted_at
        from (
            select cluster, job_id, pod, started_at as moment from placements
            union all
            select cluster, job_id, pod, created_at from landed.k8s_pods where host is null
        ) as pod
        join jobs as job on job.job_id = pod.job_id and pod.cluster in ('', job.cluster)
        where $name in (pod, split_part(pod, '/', 2)) and job.submitted_at <= moment
        qualify job.submitted_at = max(job.submitted_at) over (partition by job.cluster, job.job_id, moment)
    )"""


@dataclass(frozen=True)
class TimelineEntry:
    """One entry of a timeline. Repeats of one kind of event on one host are shown by the first."""

    occurred_at: datetime | None
    phase: str  # first fault, cascade, clean-up, warning, context or job
    host: str | None
    what: str
    repeats: int
    message: str | None
    source: str | None
    line: int | None

    @property
    def title(self) -> str:
        """What happened, with the reason where that tells one host's entry from another's."""
        has_reason = self.message and self.what.startswith(("Host", "Drain"))
        return f"{self.what}: {self.message}" if has_reason else self.what


@dataclass(frozen=True)
class AttemptReport:
    attempt: int
    name: str | None
    user: str | None
    state: str
    outcome: str
    gpus: int | None
    hosts: list[str]
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    cause: str | None
    culprit_host: str | None
    rule: str | None
    confidence: str | None
    summary: str | None
    # The line that decided, and where it stands.
    evidence: str | None
    source: str | None
    line: int | None
    has_failed_step: bool
    hosts_without_logs: list[str]
    timeline: list[TimelineEntry]
    # What would settle a verdict of low confidence.
    next_steps: list[str]
    # The slow GPUs that it held.
    stragglers: list[Straggler]


@dataclass(frozen=True)
class Postmortem:
    cluster: str
    job_id: str
    # These four are about the last attempt that has ended.
    cause: str | None
    culprit_host: str | None
    is_retry_safe: bool
    advice: str
    # The culprits of all its attempts.
    avoid_hosts: list[str]
    attempts: list[AttemptReport]


def find_attempts(
    ledger: Ledger, job_id: str, cluster: str | None = None, submitted_at: datetime | None = None
) -> list[Row]:
    """The attempts of the job with this id, as printed or raw, or with this step or pod; oldest first.

    Of jobs that share an id, it is the one submitted at that time, or else the newest.
    """
    name = job_id.strip()
    name = step[1] if (step := _STEP.fullmatch(name)) else name
    rows = ledger.rows(_ATTEMPTS.format(_BY_ID), name=name, cluster=cluster)
    rows = [row for row in rows if row["job_id"] == name] or rows
    # kubectl prints `pod/NAME`.
    rows = rows or ledger.rows(_ATTEMPTS.format(_BY_POD), name=name.removeprefix("pod/"), cluster=cluster)
    jobs = sorted({(row["cluster"], row["job_id"]) for row in rows})
    if not jobs:
        raise Refusal(f"The ledger has no job {job_id!r}. Check the id, or load newer job records.")
    if len(jobs) > 1:
        choices = ", ".join(f"{job} in {name}" for name, job in jobs[:10])
        raise Refusal(f"{job_id!r} fits {len(jobs)} jobs ({choices}). Give the whole id and --cluster.")
    if submitted_at:
        # Older records may since have shown an earlier attempt of the same job.
        rows = [row for row in rows if row["job_submitted_at"] <= submitted_at]
    if not rows:
        raise Refusal(f"The ledger has no job {job_id!r} of that time, only a later one with its id.")
    return rows[-rows[-1]["attempt"] :]


def postmortem(
    ledger: Ledger, job_id: str, cluster: str | None = None, submitted_at: datetime | None = None
) -> Postmortem:
    rows = find_attempts(ledger, job_id, cluster, submitted_at)
    reports = [_report(ledger, row) for row in rows]
    last = next((report for report in reversed(reports) if report.ended_at), reports[-1])
    is_retry_safe, advice = retry_advice(reports[-1])
    culprits = sorted({report.culprit_host for report in reports if report.culprit_host})
    return Postmortem(
        rows[0]["cluster"],
        rows[0]["job_id"],
        last.cause,
        last.culprit_host,
        is_retry_safe,
        advice,
        culprits,
        reports,
    )


def _report(ledger: Ledger, attempt: Row) -> AttemptReport:
    unlogged = _hosts_without_logs(ledger, attempt)
    return AttemptReport(
        **{
            name: attempt[name]
            for name in AttemptReport.__dataclass_fields__.keys() & attempt.keys() - {"hosts"}
        },
        hosts=attempt["hosts"] or [],
        hosts_without_logs=unlogged,
        timeline=_timeline(ledger, attempt),
        next_steps=next_steps(ledger, attempt, unlogged),
        stragglers=stragglers(ledger, Scope(attempt["cluster"]), attempt_id=attempt["attempt_id"]),
    )


def retry_advice(last: AttemptReport) -> tuple[bool, str]:
    """Whether a retry after this attempt is safe, and why."""
    if last.outcome in ("running", "pending"):
        return False, f"No retry is needed: it is {last.outcome}."
    if last.state == "ENDED":
        return False, "Only its RayJob says whether it failed. Load `kubectl get rayjobs -A -o json`."
    if last.outcome == "unknown" and last.cause is None:
        return False, f"Whether a retry is needed is unknown: its end was not seen ({last.state})."
    if last.cause is None:
        return False, f"No retry is needed: its last attempt did not fail ({last.state})."
    if last.rule == "admin_cancel":
        return False, "Do not retry unasked: someone else cancelled it on purpose."
    if last.rule == "fatal_incident" and last.confidence == "low" and last.state == "CANCELLED":
        return False, "Do not retry unasked: it was cancelled, and the fault may not have reached it."
    if last.cause in PLATFORM_CAUSES:
        return True, "A retry is safe: the platform caused this."
    if last.cause == "user":
        return False, "A retry is not safe: it is likely to fail in the same way."
    return False, "A retry is not known to be safe: the evidence names no cause."


def _hosts_without_logs(ledger: Ledger, attempt: Row) -> list[str]:
    """The hosts where no kernel log covers the attempt's end, so a fault could go unseen."""
    rows = ledger.rows(
        """
        select host from (
            select cluster, unnest(hosts) as host, started_at, ended_at from jobs
            where attempt_id = $attempt_id and started_at is not null
        ) as stay
        anti join coverage on coverage.cluster = stay.cluster and coverage.host = stay.host
            and subject = 'kernel'
            and coalesce(stay.ended_at, stay.started_at) between coverage.started_at and coverage.ended_at
        order by host
        """,
        attempt_id=attempt["attempt_id"],
    )
    return [row["host"] for row in rows]


def _timeline(ledger: Ledger, attempt: Row) -> list[TimelineEntry]:
    rows = ledger.rows(
        """
        with job as (
            select * exclude (hosts),
                greatest(plus_seconds(coalesce(ended_at, distant_future()), if(cause is null, 0, 300)),
                    $evidence_at::timestamptz) as until
            from jobs where attempt_id = $attempt_id
        ),
        job_hosts as (select unnest(hosts) as host from jobs where attempt_id = $attempt_id),
        entries as (
            select occurred_at, host, event_name(kind, code) || ': ' || meaning as what, role, repeats,
                message, events.source, events.line
            from events, job
            where events.cluster = job.cluster and host in (from job_hosts)
                and occurred_at between job.started_at and job.until
            union all
            select record.started_at, host,
                if(is_planned, 'Host left service, as planned', 'Host left service'),
                'node', 1, record.reason, record.source, record.line
            from outage_records as record, job
            where record.cluster = job.cluster and host in (from job_hosts)
                and record.started_at between job.started_at and job.until
            union all
            select requested_at, host, 'Drain requested', 'node', 1, drains.reason, drains.source, drains.line
            from drains, job
            where drains.cluster = job.cluster and host in (from job_hosts) and not is_idle
                and requested_at between job.started_at and job.until
            union all
            select occurred_at, host, 'Scheduler: ' || replace(kind, '_', ' '), 'node', 1, message,
                notice.source, notice.line
            from job_notices as notice, job
            where notice.cluster = job.cluster
                and occurred_at between coalesce(job.started_at, job.submitted_at) and job.until
                and coalesce(notice.job_id in (job.job_id, job.raw_id), host in (from job_hosts))
            union all
            select occurred_at, host, 'Output: ' || replace(kind, '_', ' '), 'output', 1, message, source,
                line
            from job_errors where attempt_id = $attempt_id
            union all
            select started_at, null, 'Started', 'job', 1, null, source, line from job
            where started_at is not null
            union all
            select ended_at, null, 'Ended: ' || state, 'job', 1, null, source, line from job
            where ended_at is not null
        )
        select occurred_at, host, what, message, source, line, role,
            (sum(repeats) over (partition by host, what, role, reason))::bigint as repeats
        from (select *, if(regexp_matches(what, '^(Host|Drain) '), message, null) as reason from entries)
        qualify row_number() over (
            partition by host, what, role, reason
            order by (source = $source and line = $line and message = $evidence) is not true,
                occurred_at, line
        ) = 1
        order by occurred_at, what != 'Started', role = 'job', line, host
        """,
        **{name: attempt[name] for name in ("attempt_id", "source", "line", "evidence", "evidence_at")},
    )
    decisive = next((row for row in rows if _is_decisive(row, attempt)), None)
    phases = ["first fault" if row is decisive else _phase(row, decisive) for row in rows]
    for row in rows:
        del row["role"]
    return [TimelineEntry(phase=phase, **row) for phase, row in zip(phases, rows, strict=True)]


def _is_decisive(row: Row, attempt: Row) -> bool:
    return (
        row["role"] != "job"
        and (row["source"], row["line"], row["message"])
        == (attempt["source"], attempt["line"], attempt["evidence"])
        and row["occurred_at"] == attempt["evidence_at"]
        and attempt["culprit_host"] in (None, row["host"] or attempt["culprit_host"])
    )


def _phase(row: Row, decisive: Row | None) -> str:
    if row["role"] in ("job", "warning", "consequence"):
        return {"job": "job", "warning": "warning", "consequence": "clean-up"}[row["role"]]
    if decisive is None or row["role"] == "info":
        return "context"
    # Drains that were waiting on its other hosts complete as the job ends.
    if row["role"] == "node" and row["host"] not in (None, decisive["host"]):
        return "context"
    is_earlier = (
        row["occurred_at"] and decisive["occurred_at"] and row["occurred_at"] < decisive["occurred_at"]
    )
    return "context" if is_earlier else "cascade"
