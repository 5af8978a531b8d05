"""Why do jobs fail?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from gpuledger.dashboards.charts.figures import causes_over_time
from gpuledger.dashboards.kit.blocks import Blocks, Chart, Control, Toolbar
from gpuledger.dashboards.kit.counted import team_controls
from gpuledger.dashboards.kit.markup import Card, answer, cards, cause_label, heading, note, notice
from gpuledger.dashboards.kit.parts import NO_SIGNALS, attempts_link, attempts_table, to_load, view_tabs
from gpuledger.dashboards.kit.ranges import success_column, success_ends, unknown_cause_notice
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount
from gpuledger.dashboards.pages import job
from gpuledger.models.rules.catalog import CAUSES
from gpuledger.models.text.tabular import NONE_KNOWN, Row, counted, format_range, format_share
from gpuledger.queries.browse.lists import NOT_USER, failed_attempt_rows
from gpuledger.queries.browse.series import failed_attempts_by_step
from gpuledger.queries.job_notes import LAUNCHES_UNSEEN, platform_cost_in_money, why_no_attempts
from gpuledger.queries.job_success import (
    SIZES,
    JobSuccess,
    are_launches_seen,
    job_success,
    job_success_by,
    job_success_by_size,
)
from gpuledger.queries.scope import TEAMS, Team

TABS = {"causes": "Causes", "teams": "Teams", "attempts": "Failed attempts"}
_CAUSES = {
    "": "Any",
    NOT_USER: "All but the users' own",
    **{cause: cause for cause in CAUSES},
}
_SIZES = {"": "Any", **{size: size for size in SIZES}}
_STAGES = {"": "At any time", "start": "Before it started"}
_TEAMS: dict[str, str] = {kind: kind.capitalize() for kind in TEAMS}


def page(view: View) -> Blocks:
    if view.get("job"):
        yield from job.page(view)
        return
    if controls := list(team_controls(view)):
        yield Toolbar(controls)
    total, tab = view.ask(job_success), view.choice("view", TABS)
    if not total.attempts:
        yield answer("Job success is unknown.")
        yield notice(why_no_attempts(total, view.scope, to_load(view).jobs))
        return
    yield from _summary(view, total)
    yield view_tabs(view, TABS, tab)
    yield from {"causes": _causes, "teams": _teams, "attempts": _attempts}[tab](view)


def _summary(view: View, total: JobSuccess) -> Blocks:
    failed = {each.cause: each.attempts for each in total.causes}
    platform = total.platform_failures
    ours = format_range(platform, platform + total.unknown_failures, "{:,}".format)
    others = f"Users' own code or limits ended {failed['user']:,}."
    if total.unknown_failures:
        others = f"The cause of {total.unknown_failures:,} is unknown."
        if failed["user"]:
            others += f" Users' own code or limits ended at least {failed['user']:,}."
    whose = f" of {view.scope.team}" if view.scope.team else ""
    yield answer(
        f"{total.failed:,} of {counted(total.attempts, 'attempt')}{whose} failed, "
        f"{ours} because of the platform."
        if total.failed
        else f"No attempt{whose} failed, of {total.attempts:,}.",
        f"{others} Each run of a job that is retried is one attempt.",
    )
    attempts, is_start_known = attempts_link(view), view.ask(are_launches_seen)
    interval = format_range(total.platform_success_low, total.best_case_success_high)
    ends = ", and at the high end those of unknown cause" if total.unknown_failures else ""
    yield cards(
        Card(
            "Job success",
            format_range(total.platform_success, total.best_case_success),
            f"Without users' own failures{ends}. 95% interval {interval}.",
            attempts_link(view, cause=NOT_USER),
        ),
        Card(
            "Completed", format_share(total.success), "Of all attempts, whoever's fault the rest.", attempts
        ),
        Card(
            "Started",
            format_share(total.start_success if is_start_known else None),
            "Got as far as running their own code.",
            attempts_link(view, stage="start") if is_start_known else view.link("data"),
        ),
        Card(
            "Lost to the platform",
            format_range(total.platform_lost_gpu_hours, total.platform_lost_gpu_hours_high, amount),
            f"GPU-hours{_worth(view, total)}, in the attempts that it ended or may have.",
            attempts_link(view, cause=NOT_USER),
        ),
        Card(
            "Lost in all",
            amount(total.lost_gpu_hours),
            f"GPU-hours of work to do again, the users' own too; "
            f"{amount(total.assumed_lost_gpu_hours)} of it is assumed. "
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
    if not is_start_known:
        yield note(LAUNCHES_UNSEEN)
    if total.attempts_without_gpu_count:
        yield note(
            f"GPU-hours omit {counted(total.attempts_without_gpu_count, 'attempt')} with no GPU count."
        )
    if total.is_too_few:
        yield note("There are too few attempts for these shares to say much.")


def _worth(view: View, total: JobSuccess) -> str:
    return f", worth {money}" if (money := platform_cost_in_money(total, view.settings.slo)) else ""


def _causes(view: View) -> Blocks:
    if steps := view.ask(failed_attempts_by_step, view.edges):
        yield heading(
            "Failures over time", "Click a bar for its attempts, or a cause in the legend to hide it."
        )
        yield Chart("causes", causes_over_time(view, steps), is_clickable=True)
    yield heading("By job size", "Failed attempts by cause. Job success leaves out users' own failures.")
    sizes = sorted(view.ask(job_success_by_size), key=lambda each: each.platform_success or 0)
    # It sorts by the place of a size, which as text would put 512+ before 65-511.
    first = Column("place", "GPUs", _opening(view, "size"), describe=lambda row: row["size"])
    table = _groups_table(view, "size", sizes, first)
    ranked = [{**row, "place": SIZES.index(row["size"])} for row in table.rows]
    yield replace(table, key="sizes", rows=ranked, plain_rows=table.rows)
    yield heading("The costliest failed attempts")
    yield attempts_table(view, view.ask(failed_attempt_rows, None, None))


def _teams(view: View) -> Blocks:
    # Those of an account are its users. A user's are wherever they ran.
    by = cast(Team, view.choice("by", _TEAMS, "user" if view.get("account") else "account"))
    yield Toolbar([Control("select", "by", "One row for each", by, _TEAMS)])
    teams = sorted(view.ask(job_success_by, by), key=lambda each: -(each.platform_lost_gpu_hours_high or 0))
    first = Column(by, target=lambda row: view.link("jobs", **{by: row[by]}))
    yield replace(_groups_table(view, by, teams, first), key=f"{by}s", shown=25)
    yield note("Those that the platform may have cost most come first.")


def _opening(view: View, by: str, cause: str | None = None) -> Callable[[Row], str]:
    return lambda row: attempts_link(view, cause=cause, **{by: row[by]})


def _groups_table(view: View, by: str, groups: Sequence[JobSuccess], first: Column) -> Table:
    """A row for each group, whose figures open its failed attempts."""
    rows = [
        {
            by: each.group,
            "attempts": each.attempts,
            **success_ends(each),
            **{f"{total.cause}_failures": total.attempts for total in each.causes},
            "platform_lost_gpu_hours": each.platform_lost_gpu_hours,
            "platform_lost_gpu_hours_high": each.platform_lost_gpu_hours_high,
            "lost_gpu_hours": each.lost_gpu_hours,
            "coverage": each.coverage,
        }
        for each in groups
        if each.attempts
    ]

    def count_of(cause: str) -> Column:
        def describe(row: Row) -> str | None:
            # A failure with no cause, or with no logs behind its cause, may be this one's.
            is_open = row["unknown_failures"] or row["coverage"] not in (None, 1)
            return NONE_KNOWN if is_open and cause != "unknown" and not row[f"{cause}_failures"] else None

        return Column(f"{cause}_failures", cause_label(cause), _opening(view, by, cause), describe=describe)

    columns: list[Column | str] = [
        first,
        "attempts",
        success_column(_opening(view, by, NOT_USER)),
        *map(count_of, CAUSES),
        Column(
            "platform_lost_gpu_hours",
            "GPU-hours lost to the platform",
            _opening(view, by, NOT_USER),
            describe=lambda row: format_range(
                row["platform_lost_gpu_hours"], row["platform_lost_gpu_hours_high"], amount
            ),
        ),
        Column("lost_gpu_hours", "Lost in all", _opening(view, by)),
    ]
    return Table(by, rows, columns)


def _attempts(view: View) -> Blocks:
    cause, size, stage = (
        view.choice("cause", _CAUSES),
        view.choice("size", _SIZES),
        view.choice("stage", _STAGES),
    )
    yield Toolbar(
        [
            Control("select", "cause", "Cause", cause, _CAUSES, width=240),
            Control("select", "size", "GPUs", size, _SIZES),
            Control("select", "stage", "Failed", stage, _STAGES),
        ]
    )
    rows = view.ask(failed_attempt_rows, cause or None, size or None, bool(stage))
    yield replace(
        attempts_table(view, rows, 25), empty="No failed attempt of this period fits these filters."
    )
