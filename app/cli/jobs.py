"""`jobs`, `why` and `override`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpuledger.app.cli.context import narrowed, notify, printable, workspace_of
from gpuledger.app.cli.options import (
    Account,
    Cluster,
    Format,
    GpuOnly,
    Limit,
    Partition,
    Period,
    Pool,
    Since,
    Until,
    User,
    Zone,
)
from gpuledger.app.cli.output import emit, pick, range_cell, render, sample_notes
from gpuledger.models.fleet.hostlist import compress
from gpuledger.models.text.tabular import NONE_KNOWN, Row, counted, format_range, format_share

if TYPE_CHECKING:
    from gpuledger.queries.job_success import JobSuccess
    from gpuledger.queries.postmortem import AttemptReport

commands = typer.Typer()
Job = Annotated[str, typer.Argument(help="As the scheduler prints it: 4711, 24_2, namespace/name or a pod.")]
RETRY_UNSAFE, NOT_FAILED = 3, 4


@commands.command()
def jobs(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: Period = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: Annotated[
        Literal["size", "user", "account", "partition", "cluster", "pool", "model", "driver", "rack"],
        typer.Option(help="One row for each."),
    ] = "size",
    limit: Limit = 10,
    user: User = None,
    account: Account = None,
    partition: Partition = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Job success with and without the users' own failures, and what each cause cost.

    It is a range while some failures have no known cause.

    Example: gpuledger jobs --from 2026-09-01 --account vision --by user
    """
    from gpuledger.queries import job_notes
    from gpuledger.queries import job_success as query
    from gpuledger.queries.lost_work import assumption_note
    from gpuledger.queries.schedulers import how_to_load

    with workspace_of(context).reading(cluster, pool, since, until, tz) as (ledger, scope):
        scope = narrowed(ledger, scope, gpu_hosts, user, account, partition)
        to_load = how_to_load(ledger, scope.cluster)
        figures = workspace_of(context).headlines(ledger, scope, period, tz)
        scope, total = figures.job_scope, figures.jobs
        groups = (
            query.job_success_by_size(ledger, scope)
            if by == "size"
            else query.job_success_by(ledger, scope, by)
        )
        costliest = query.failed_attempts(ledger, scope, limit)
        are_launches_seen = query.are_launches_seen(ledger, scope)
    if not are_launches_seen:
        total, *groups = map(query.without_start_rates, (total, *groups))
    rows = [_success_row(each) for each in (total, *groups)]
    whose = f"Only the jobs of {scope.team}. " if scope.team else ""
    cost = f"\n{job_notes.platform_cost(total, workspace_of(context).settings.slo)}" if total.attempts else ""
    notes = sample_notes(
        total.is_too_few, total.coverage, "of failed attempts with logs or metrics on all hosts"
    )
    if total.unknown_failures:
        notes.append(job_notes.unknown_cause_advice(total))
    if not are_launches_seen:
        notes.append(job_notes.LAUNCHES_UNSEEN)
    notes += filter(None, [assumption_note(scope, total.assumed_lost_gpu_hours, total.lost_gpu_hours)])
    if total.attempts_without_gpu_count:
        notes.append(
            f"GPU-hours omit {counted(total.attempts_without_gpu_count, 'attempt')} with no GPU count."
        )
    if total.completed_with_failed_step:
        notes.append(
            f"Completed although a step failed: {total.completed_with_failed_step:,} (see `has_failed_step`)."
        )
    emit(
        output,
        {**asdict(total), "by": by, "groups": groups, "costliest_attempts": costliest},
        headline=whose + _headline(total) + cost,
        period=figures.period,
        tables={
            f"By {'GPUs' if by == 'size' else by}": rows if total.attempts else [],
            "Failures by cause": _cause_rows(total),
            "Costliest failed attempts": costliest,
        },
        csv_rows=[
            {name: value for name, value in asdict(each).items() if name not in ("causes", "left_out")}
            | {
                f"{own.cause}_{name}": getattr(own, name)
                for own in each.causes
                for name in ("attempts", "lost_gpu_hours", "failed_gpu_hours")
            }
            for each in (total, *groups)
        ],
        notes=notes if total.attempts else [job_notes.why_no_attempts(total, scope, to_load.jobs)],
    )


def _headline(total: "JobSuccess") -> str:
    platform = format_range(total.platform_success, total.best_case_success)
    headline = (
        f"Job success was {format_share(total.success)}, or {platform} "
        f"without the users' own failures, over {counted(total.attempts, 'attempt')}."
    )
    if total.unknown_failures and total.best_case_success is not None:
        headline += "\nThe low end counts failures of unknown cause as the platform's; the high end does not."
    return headline


def _success_row(jobs: "JobSuccess") -> Row:
    return {
        **pick([jobs], "group", "attempts", "failed", "success", "start_success", "completion_success")[0],
        "platform_success": range_cell("success", jobs.platform_success, jobs.best_case_success),
        "lost_to_platform": range_cell(
            "gpu_hours", jobs.platform_lost_gpu_hours, jobs.platform_lost_gpu_hours_high
        ),
        **pick([jobs], "lost_gpu_hours", "is_too_few")[0],
    }


def _cause_rows(total: "JobSuccess") -> list[Row]:
    return [
        dict.fromkeys(asdict(each)) | {"cause": each.cause, "attempts": NONE_KNOWN}
        if total.unknown_failures and not each.attempts
        else asdict(each)
        for each in total.causes
    ]


@commands.command()
def why(
    context: typer.Context,
    job: Job,
    cluster: Cluster = None,
    exit_code: Annotated[
        bool,
        typer.Option(
            "--exit-code",
            help=f"Exit 0 if a retry is safe, {RETRY_UNSAFE} if not, {NOT_FAILED} if it did not fail.",
        ),
    ] = False,
    output: Format = "table",
) -> None:
    """One job's attempts, each with its verdict, timeline and raw evidence.

    Example: gpuledger why 4711 --exit-code && scontrol requeue 4711
    """
    from gpuledger.queries.postmortem import postmortem

    with workspace_of(context).reading(cluster) as (ledger, _):
        result = postmortem(ledger, job, cluster)
    if output == "table":
        parts = [f"Job {result.job_id} in {result.cluster}", *map(_describe, result.attempts), result.advice]
        if result.avoid_hosts:
            # Only Slurm reads a range such as gpu[1-2]. A Kubernetes job's id has its namespace.
            hosts = ",".join(result.avoid_hosts) if "/" in result.job_id else compress(result.avoid_hosts)
            parts[-1] += f" Hosts to avoid: {hosts}"
        print(printable("\n\n".join(parts)))
    else:
        moments = [
            {
                "attempt": report.attempt,
                "cause": report.cause,
                "culprit_host": report.culprit_host,
                **asdict(moment),
            }
            for report in result.attempts
            for moment in report.timeline
        ]
        emit(output, result, tables={"": moments})
    if exit_code and not result.is_retry_safe:
        raise typer.Exit(RETRY_UNSAFE if result.attempts[-1].cause else NOT_FAILED)


def _describe(report: "AttemptReport") -> str:
    verdict = "no failure"
    if report.cause:
        place = f" on {report.culprit_host}" if report.culprit_host else ""
        verdict = f"{report.cause}{place} ({report.confidence} confidence, rule {report.rule})"
    place = ":".join(str(part) for part in (report.source, report.line) if part)
    facts = {
        "Name": report.name,
        "User": report.user,
        "Hosts": compress(report.hosts),
        "GPUs": report.gpus,
        "Why": report.summary,
        "Evidence": report.evidence,
        "Found in": place,
        "No logs": compress(report.hosts_without_logs) if report.cause else None,
        "Note": "a step failed although the job completed" if report.has_failed_step else None,
    }
    lines = [f"Attempt {report.attempt}: {report.state}, {verdict}"]
    lines += [f"  {name + ':':<10}{value}".replace("\n", "\\n") for name, value in facts.items() if value]
    lines += [f"  {'Slow:':<10}On {each.host}, {each.evidence}" for each in report.stragglers]
    # Clean-up on hundreds of hosts is one line.
    alike: dict[tuple[str, str], list[int]] = {}
    for index, moment in enumerate(report.timeline):
        has_reason = moment.message and moment.what.startswith(("Host", "Drain"))
        what = f"{moment.what}: {moment.message}" if has_reason else moment.what
        alike.setdefault((moment.phase, what), []).append(index)
    rows = [
        {
            "time": moments[0].occurred_at,
            "phase": phase,
            "hosts": _briefly({moment.host for moment in moments if moment.host}),
            "lines": sum(moment.repeats for moment in moments),
            "what": what,
        }
        for (phase, what), indexes in alike.items()
        for moments in [[report.timeline[index] for index in indexes]]
    ]
    lines += ["", *(f"  {line}" for line in render(rows).splitlines())]
    if report.next_steps:
        lines += ["", "  To settle it:", *(f"  - {step}" for step in report.next_steps)]
    return "\n".join(lines).rstrip()


def _briefly(hosts: set[str]) -> str:
    """A long list would push what happened off the screen. JSON and CSV name every host."""
    names = compress(hosts)
    return names if len(names) <= 40 or len(hosts) == 1 else f"{len(hosts):,} hosts"


@commands.command()
def override(
    context: typer.Context,
    job: Job,
    cause: Annotated[
        Literal["hardware", "driver", "scheduler", "user", "unknown", "auto"],
        typer.Option(help="The true cause; auto withdraws an override."),
    ],
    note: Annotated[str, typer.Option(help="Why; it is shown with the verdict.")],
    host: Annotated[str | None, typer.Option(help="The culprit, for a platform cause.")] = None,
    attempt: Annotated[
        int | None, typer.Option(min=1, help="Which attempt; the last that failed if unset.")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Replace a verdict with your own. It survives rebuilds and later ingests.

    Example: gpuledger override 4711 --cause hardware --host gpu04 --note "Loose riser, ticket 812"
    """
    from gpuledger.app.pipeline.overrides import record_override

    workspace = workspace_of(context)
    verdict = None if cause == "auto" else cause
    with workspace.open() as ledger:
        number = record_override(
            ledger, workspace.settings, job, cluster, attempt, verdict, host, note, notify
        )
    notify(f"Attempt {number} of job {job} is now {verdict or 'judged by the rules'}.")
