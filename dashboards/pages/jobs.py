"""Why do jobs fail?"""

from gpuledger.dashboards.charts.figures import causes_over_time
from gpuledger.dashboards.kit.blocks import Blocks, Chart, Control, Toolbar
from gpuledger.dashboards.kit.markup import Card, answer, cards, cause_label, heading, note, notice
from gpuledger.dashboards.kit.parts import NO_JOBS, NO_SIGNALS, attempts_table, view_tabs
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount
from gpuledger.dashboards.pages import job
from gpuledger.models.rules.catalog import CAUSES, PLATFORM_CAUSES
from gpuledger.models.text.tabular import counted, format_share
from gpuledger.queries.browse.lists import NOT_USER, failed_attempt_rows
from gpuledger.queries.browse.series import failed_attempts_by_step
from gpuledger.queries.job_success import SIZES, JobSuccess, job_success, job_success_by_size

TABS = {"causes": "Causes", "attempts": "Failed attempts"}
_CAUSES = {"": "Any", NOT_USER: "All but the users' own", **{cause: cause for cause in CAUSES}}
_SIZES = {"": "Any", **{size: size for size in SIZES}}


def page(view: View) -> Blocks:
    if view.get("job"):
        yield from job.page(view)
        return
    total, tab = view.ask(job_success), view.choice("view", TABS)
    if not total.attempts:
        yield answer("Job success is unknown.")
        yield notice(NO_JOBS)
        return
    yield from _summary(view, total)
    yield view_tabs(view, TABS, tab)
    yield from _causes(view) if tab == "causes" else _attempts(view)


def _summary(view: View, total: JobSuccess) -> Blocks:
    failed = {each.cause: each.attempts for each in total.causes}
    platform = sum(failed[cause] for cause in PLATFORM_CAUSES)
    yield answer(
        f"{total.failed:,} of {counted(total.attempts, 'attempt')} failed, {platform:,} because of "
        "the platform."
        if total.failed
        else f"No attempt failed, of {total.attempts:,}.",
        f"Users' own code or limits ended {failed['user']:,}, and unknown causes {failed['unknown']:,}. "
        "Each run of a requeued job is one attempt.",
    )
    attempts = view.link("jobs", view="attempts")
    interval = f"{format_share(total.platform_success_low)} to {format_share(total.platform_success_high)}"
    yield cards(
        Card(
            "Job success",
            format_share(total.platform_success),
            f"Without users' own failures. 95% interval {interval}.",
            view.link("jobs", view="attempts", cause=NOT_USER),
        ),
        Card(
            "Completed", format_share(total.success), "Of all attempts, whoever's fault the rest.", attempts
        ),
        Card("Started", format_share(total.start_success), "Got as far as running their own code.", attempts),
        Card(
            "GPU-hours lost",
            amount(total.lost_gpu_hours),
            f"In failed attempts, the users' own too, of {amount(total.gpu_hours)} run.",
            attempts,
        ),
    )
    if total.coverage is not None and total.coverage < 0.9:
        yield notice(
            f"Logs or metrics cover {format_share(total.coverage)} of the failed attempts, and "
            "without them a "
            f"GPU fault can look like a user's error. {NO_SIGNALS}",
            "warn",
        )
    if total.is_too_few:
        yield note("There are too few attempts for these shares to say much.")


def _causes(view: View) -> Blocks:
    if steps := view.ask(failed_attempts_by_step, view.edges):
        yield heading(
            "Failures over time", "Click a bar for its attempts, or a cause in the legend to hide it."
        )
        yield Chart("causes", causes_over_time(view, steps), is_clickable=True)
    yield heading("By job size", "Failed attempts by cause. Job success leaves out users' own failures.")
    rows = [
        {
            "size": each.group,
            "attempts": each.attempts,
            "job_success": each.platform_success,
            **{total.cause: total.attempts for total in each.causes},
            "lost_gpu_hours": each.lost_gpu_hours,
        }
        for each in sorted(view.ask(job_success_by_size), key=lambda each: each.platform_success or 0)
        if each.attempts
    ]

    def opening(name: str, title: str | None, cause: str | None) -> Column:
        return Column(
            name, title, lambda row: view.link("jobs", view="attempts", size=row["size"], cause=cause)
        )

    columns: list[Column | str] = [
        opening("size", "GPUs", None),
        "attempts",
        opening("job_success", None, NOT_USER),
        *(opening(cause, cause_label(cause), cause) for cause in CAUSES),
        "lost_gpu_hours",
    ]
    yield Table("sizes", rows, columns)
    yield heading("The costliest failed attempts")
    yield attempts_table(view, view.ask(failed_attempt_rows, None, None))


def _attempts(view: View) -> Blocks:
    cause, size = view.choice("cause", _CAUSES), view.choice("size", _SIZES)
    yield Toolbar(
        [Control("select", "cause", "Cause", cause, _CAUSES), Control("select", "size", "GPUs", size, _SIZES)]
    )
    yield attempts_table(view, view.ask(failed_attempt_rows, cause or None, size or None), 25)
