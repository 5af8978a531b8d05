"""One job's post-mortem."""

import shlex
from dataclasses import replace

from gpuledger.dashboards.charts.timelines import attempt_timeline
from gpuledger.dashboards.kit.blocks import Blocks, Chart, Code
from gpuledger.dashboards.kit.markup import answer, cause_label, facts, heading, joined, link, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, as_rows, evidence_table, quoted
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import some_hosts
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet.hostlist import compress
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_time
from gpuledger.queries.postmortem import AttemptStory, Moment, Postmortem, postmortem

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
        job = view.snapshot.ask(postmortem, view.get("job") or "", view.selected_cluster)
    except Refusal as refusal:
        yield answer("That job cannot be shown.", str(refusal).replace("--cluster", "choose a cluster"), back)
        return
    stories = {str(story.attempt): story for story in job.attempts}
    telling = next((story for story in reversed(job.attempts) if story.cause), job.attempts[-1])
    story = stories[view.choice("attempt", dict.fromkeys(stories, ""), str(telling.attempt))]
    yield answer(_verdict(job, story), job.advice, back)
    yield from _facts(view, job, story)
    if job.avoid_hosts:
        is_slurm = "/" not in job.job_id
        yield heading(
            "Hosts to avoid", "Add this to `sbatch` or `srun`." if is_slurm else "Keep a retry off these."
        )
        yield Code(
            f"--exclude={shlex.quote(compress(job.avoid_hosts))}" if is_slurm else "\n".join(job.avoid_hosts)
        )
    if len(job.attempts) > 1:
        yield heading("All attempts")
        columns: list[Column | str] = [
            Column("attempt", "Attempt", lambda row: view.here(attempt=row["attempt"]), "Attempt {}".format),
            "state", "started_at", "ended_at", "hosts", "cause", Column("culprit_host", "Culprit"),
        ]  # fmt: skip
        rows = [
            {name: value for name, value in row.items() if name != "timeline"}
            for row in as_rows(job.attempts)
        ]
        yield Table("all_attempts", rows, columns)
    if story.started_at and story.hosts:
        yield heading(
            "Timeline across its hosts", "Drag across the chart to zoom in; double-click to zoom out."
        )
        yield Chart(
            "attempt", attempt_timeline(view, story, story.started_at, story.ended_at or view.data_span[1])
        )
    yield from _record(view, job, story)


def _record(view: View, job: Postmortem, story: AttemptStory) -> Blocks:
    # Clean-up on hundreds of hosts is one row.
    alike: dict[tuple[str, str], list[Moment]] = {}
    for moment in story.timeline:
        alike.setdefault((moment.phase, moment.what), []).append(moment)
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
        Column("hosts", target=view.host_link, show=lambda names: some_hosts(names, 24)),
        "what",
        Column("repeats", "Lines"),
    ]
    yield heading("What was recorded", "Repeats of one event are one row, shown by the first.")
    table = evidence_table("moments", rows, columns, "Nothing: it has not started.")
    yield replace(table, plain_rows=as_rows(story.timeline))


def _verdict(job: Postmortem, story: AttemptStory) -> str:
    subject = f"Attempt {story.attempt} of job {job.job_id}" if len(job.attempts) > 1 else f"Job {job.job_id}"
    if story.cause:
        culprit = f" on {story.culprit_host}" if story.culprit_host else ""
        return f"{subject} failed {_BECAUSE[story.cause]}{culprit}."
    if story.outcome in ("running", "pending"):
        return f"{subject} is {story.outcome}."
    return (
        f"{subject} completed." if story.outcome == "completed" else f"{subject} did not fail: {story.state}."
    )


def _facts(view: View, job: Postmortem, story: AttemptStory) -> Blocks:
    culprit = {"cluster": job.cluster, "host": story.culprit_host}
    ran = None
    if story.started_at:
        ran = f"from {format_time(story.started_at, view.zone)}"
        if story.ended_at:
            ran = f"{format_duration((story.ended_at - story.started_at).total_seconds())}, {ran}"
    rule = f"({story.confidence} confidence; rule: {(story.rule or '').replace('_', ' ')})"
    yield facts(
        {
            "Cause": story.cause and joined([cause_label(story.cause), rule], " "),
            "Why": story.summary,
            "Culprit": story.culprit_host and link(story.culprit_host, view.host_link(culprit)),
            "Evidence": story.evidence and quoted(story.evidence, vars(story)),
            "Name": story.name,
            "User": story.user,
            "State": story.state,
            "Ran": ran,
            "Hosts": some_hosts(story.hosts, 400),
            "GPUs": "unknown" if story.gpus is None else f"{story.gpus:,}",
        }
    )
    if story.has_failed_step:
        yield notice("A step failed although the job completed.", "warn")
    if story.cause and story.hosts_without_logs:
        yield notice(
            f"No kernel log covers {some_hosts(story.hosts_without_logs)}, so a fault there could have gone "
            f"unseen. {NO_SIGNALS}"
        )
