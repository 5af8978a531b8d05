"""Why do jobs fail?"""

from collections.abc import Callable

from gpuledger.dashboards.charts.figures import causes_over_time
from gpuledger.dashboards.kit.blocks import Blocks, Chart, Control, Toolbar
from gpuledger.dashboards.kit.markup import Card, answer, cards, cause_label, heading, note, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, attempts_table, no_jobs, view_tabs
from gpuledger.dashboards.kit.ranges import success_column, success_ends, unknown_cause_notice
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount
from gpuledger.dashboards.pages import job
from gpuledger.models.rules.catalog import CAUSES, PLATFORM_CAUSES
from gpuledger.models.text.tabular import NONE_KNOWN, Row, counted, format_range, format_share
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
        yield notice(no_jobs(view))
        return
    yield from _summary(view, total)
    yield view_tabs(view, TABS, tab)
    yield from _causes(view) if tab == "causes" else _attempts(view)


def _summary(view: View, total: JobSuccess) -> Blocks:
    failed = {each.cause: each.attempts for each in total.causes}
    platform = sum(failed[cause] for cause in PLATFORM_CAUSES)
    ours = format_range(platform, platform + total.unknown_failures, "{:,}".format)
    others = f"Users' own code or limits ended {failed['user']:,}."
    if total.unknown_failures:
        others = f"The cause of {total.unknown_failures:,} is unknown."
        if failed["user"]:
            others += f" Users' own code or limits ended at least {failed['user']:,}."
    yield answer(
        f"{total.failed:,} of {counted(total.attempts, 'attempt')} failed, {ours} because of the platform."
        if total.failed
        else f"No attempt failed, of {total.attempts:,}.",
        f"{others} Each run of a job that is retried is one attempt.",
    )
    attempts = view.link("jobs", view="attempts")
    interval = format_range(total.platform_success_low, total.best_case_success_high)
    ends = ", and at the high end those of unknown cause" if total.unknown_failures else ""
    yield cards(
        Card(
            "Job success",
            format_range(total.platform_success, total.best_case_success),
            f"Without users' own failures{ends}. 95% interval {interval}.",
            view.link("jobs", view="attempts", cause=NOT_USER),
        ),
        Card(
            "Completed", format_share(total.success), "Of all attempts, whoever's fault the rest.", attempts
        ),
        Card("Started", format_share(total.start_success), "Got as far as running their own code.", attempts),
        Card(
            "GPU-hours lost",
            amount(total.lost_gpu_hours),
            f"Work to do again, the users' own too; {amount(total.assumed_lost_gpu_hours)} of it is assumed. "
            f"Failed attempts ran for {amount(total.failed_gpu_hours)}.",
            attempts,
        ),
    )
    yield from unknown_cause_notice(view, total)
    if not total.unknown_failures and total.coverage is not None and total.coverage < 0.9:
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
            **success_ends(each),
            **{total.cause: total.attempts for total in each.causes},
            "lost_gpu_hours": each.lost_gpu_hours,
        }
        for each in sorted(view.ask(job_success_by_size), key=lambda each: each.platform_success or 0)
        if each.attempts
    ]

    def opening(cause: str | None) -> Callable[[Row], str]:
        return lambda row: view.link("jobs", view="attempts", size=row["size"], cause=cause)

    def count_of(cause: str) -> Column:
        return Column(
            cause,
            cause_label(cause),
            opening(cause),
            describe=lambda row: NONE_KNOWN if row["unknown"] and not row[cause] else None,
        )

    columns: list[Column | str] = [
        Column("size", "GPUs", opening(None)),
        "attempts",
        success_column(opening(NOT_USER)),
        *map(count_of, CAUSES),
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
