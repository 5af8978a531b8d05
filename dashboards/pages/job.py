"""One job's post-mortem."""

import shlex
from dataclasses import replace

from gpuledger.dashboards.charts.timelines import attempt_timeline
from gpuledger.dashboards.kit.blocks import Blocks, Chart, Code
from gpuledger.dashboards.kit.corrections import changes_table
from gpuledger.dashboards.kit.markup import answer, cause_label, facts, heading, joined, link, note, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, as_rows, evidence_table, quoted, wherever_it_is
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import signal_name, some_hosts
from gpuledger.dashboards.pages.checks import slow_table
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet.hostlist import compress
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_time
from gpuledger.queries.postmortem import AttemptReport, Postmortem, TimelineEntry, postmortem, retry_advice

_BECAUSE = {
    "hardware": "because of hardware",
    "driver": "because of a driver or system software",
    "scheduler": "because of the scheduler",
    "user": "because of its own code or limits",
    "unknown": "for an unknown reason",
}


def page(view: View) -> Blocks:
    back = "All jobs", view.link("jobs")
    try:
        view, job = wherever_it_is(view, _selected_job)
    except Refusal as refusal:
        yield answer("That job cannot be shown.", str(refusal).replace("--cluster", "choose a cluster"), back)
        return
    reports = {str(report.attempt): report for report in job.attempts}
    reports["last"] = job.attempts[-1]
    last_failed = next((report for report in reversed(job.attempts) if report.cause), job.attempts[-1])
    report = reports[view.choice("attempt", dict.fromkeys(reports, ""), str(last_failed.attempt))]
    yield answer(_verdict(job, report), _advice(job, report), back)
    yield from _facts(view, job, report)
    if job.avoid_hosts:
        is_slurm = "/" not in job.job_id
        how = "Add this to `sbatch` or `srun`." if is_slurm else "Keep a retry off these."
        yield heading("Hosts to avoid", "The culprits of all its attempts. " * (len(job.attempts) > 1) + how)
        yield Code(
            f"--exclude={shlex.quote(compress(job.avoid_hosts))}" if is_slurm else "\n".join(job.avoid_hosts)
        )
    if report.stragglers:
        yield heading(
            "It ran on a slow GPU", "A job whose ranks wait for each other runs at the slowest one's pace."
        )
        yield slow_table(view, report.stragglers)
    if len(job.attempts) > 1:
        yield heading("All attempts")
        columns: list[Column | str] = [
            Column("attempt", "Attempt", lambda row: view.here(attempt=row["attempt"]), "Attempt {}".format),
            "state", "started_at", "ended_at", "hosts", "cause", Column("culprit_host", "Culprit"),
        ]  # fmt: skip
        rows = [
            {
                name: value
                for name, value in row.items()
                if name not in ("timeline", "next_steps", "stragglers")
            }
            for row in as_rows(job.attempts)
        ]
        if slowed := {each.attempt for each in job.attempts if each.stragglers}:
            columns.append(Column("is_slowed", "On a slow GPU", compute=lambda row: row["attempt"] in slowed))
        yield Table("all_attempts", rows, columns)
    if report.started_at and report.hosts:
        yield heading(
            "Timeline across its hosts", "Drag across the chart to zoom in; double-click to zoom out."
        )
        yield Chart(
            "attempt", attempt_timeline(view, report, report.started_at, report.ended_at or view.data_span[1])
        )
    yield from _record(view, job, report)
    if any(each.rule == "override" for each in job.attempts):
        yield heading("Corrections", "A person's verdict outranks the rules.")
        yield changes_table(view, job.cluster, lambda each: each.reason.startswith(f"Job {job.job_id} is "))


def _selected_job(view: View) -> Postmortem:
    return view.snapshot.ask(postmortem, view.get("job") or "", view.selected_cluster, view.time("submitted"))


def _advice(job: Postmortem, report: AttemptReport) -> str:
    last = job.attempts[-1]
    if report is last:
        return job.advice
    own = f"As things stood after this attempt: {retry_advice(report)[1]} " if report.cause else ""
    return f"{own}It has run again since, and attempt {last.attempt} is {last.state}."


def _record(view: View, job: Postmortem, report: AttemptReport) -> Blocks:
    # Clean-up on hundreds of hosts is one row.
    alike: dict[tuple[str, str], list[TimelineEntry]] = {}
    for moment in report.timeline:
        alike.setdefault((moment.phase, moment.title), []).append(moment)
    rows = [
        {
            **vars(moments[0]),
            "cluster": job.cluster,
            "hosts": sorted({moment.host for moment in moments if moment.host}) or None,
            "repeats": sum(moment.repeats for moment in moments),
        }
        for moments in alike.values()
    ]
    columns: list[Column | str] = [
        Column("occurred_at", "Time"),
        "phase",
        Column(
            "hosts",
            target=lambda row: view.host_link(row) if len(row["hosts"]) == 1 else None,
            show=lambda names: some_hosts(names, 24),
        ),
        "what",
        Column("repeats", "Lines"),
    ]
    yield heading("What was recorded", "Repeats of one event are one row, shown by the first.")
    table = evidence_table("timeline", rows, columns, "Nothing: it has not started.")
    yield replace(table, plain_rows=as_rows(report.timeline))


def _verdict(job: Postmortem, report: AttemptReport) -> str:
    subject = (
        f"Attempt {report.attempt} of job {job.job_id}" if len(job.attempts) > 1 else f"Job {job.job_id}"
    )
    if report.cause:
        culprit = f" on {report.culprit_host}" if report.culprit_host else ""
        return f"{subject} failed {_BECAUSE[report.cause]}{culprit}."
    if report.outcome in ("running", "pending"):
        return f"{subject} is {report.outcome}."
    return (
        f"{subject} completed."
        if report.outcome == "completed"
        else f"{subject} did not fail: {report.state}."
    )


def _facts(view: View, job: Postmortem, report: AttemptReport) -> Blocks:
    culprit = {"cluster": job.cluster, "host": report.culprit_host}
    ran = None
    if report.started_at:
        ran = f"from {format_time(report.started_at, view.zone)}"
        if report.ended_at:
            ran = f"{format_duration((report.ended_at - report.started_at).total_seconds())}, {ran}"
    rule = f"({report.confidence} confidence; rule: {signal_name(report.rule or '')})"
    yield facts(
        {
            "Cause": report.cause and joined([cause_label(report.cause), rule], " "),
            "Why": report.summary,
            "Culprit": report.culprit_host and link(report.culprit_host, view.host_link(culprit)),
            "Evidence": report.evidence and quoted(report.evidence, vars(report)),
            "Cluster": job.cluster if len(view.clusters) > 1 else None,
            "Name": report.name,
            "User": report.user,
            "State": report.state,
            "Ran": ran,
            "Hosts": some_hosts(report.hosts, 400),
            "GPUs": "unknown" if report.gpus is None else f"{report.gpus:,}",
        }
    )
    if report.has_failed_step:
        yield notice("A step failed although the job completed.", "warn")
    if report.next_steps:
        yield heading("To settle it")
        yield from map(note, report.next_steps)
    elif report.cause and report.hosts_without_logs:
        yield notice(
            f"No kernel log covers {some_hosts(report.hosts_without_logs)}, so a fault there could have gone "
            f"unseen. {NO_SIGNALS}"
        )
