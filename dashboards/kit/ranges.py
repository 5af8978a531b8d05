"""Figures that are not settled while some failures have no known cause."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.markup import Tone, joined, link, notice, prose
from gpuledger.dashboards.kit.parts import attempts_link
from gpuledger.dashboards.kit.table import Column
from gpuledger.dashboards.kit.view import View
from gpuledger.models.rules.catalog import EXCLUDED
from gpuledger.models.text.tabular import NONE_KNOWN, Row, format_range
from gpuledger.queries.job_notes import unknown_cause_advice
from gpuledger.queries.job_success import JobSuccess


def success_ends(jobs: JobSuccess | None) -> Row:
    """The part of a row that `success_column` shows."""
    return {
        "job_success": jobs.platform_success if jobs else None,
        "best_case_job_success": jobs.best_case_success if jobs else None,
    }


def success_column(target: Callable[[Row], str | None]) -> Column:
    return Column(
        "job_success",
        target=target,
        describe=lambda row: format_range(row["job_success"], row["best_case_job_success"]),
    )


def by_cause(column: Column, rows: Sequence[Row]) -> Column:
    """The column of a table with a row per cause, in which a zero is no fact while `unknown` has some."""
    if not any(row[column.name] for row in rows if row["cause"] == "unknown"):
        return column
    return replace(
        column, describe=lambda row: None if row[column.name] or row["cause"] == EXCLUDED else NONE_KNOWN
    )


def unknown_cause_notice(view: View, jobs: JobSuccess, tone: Tone = "plain") -> Blocks:
    if jobs.unknown_failures:
        target = attempts_link(view, cause="unknown")
        # The overview is also the report, which has no links.
        words = "List them" if view.page == "jobs" else "The app's Jobs page lists them."
        yield notice(joined([prose(unknown_cause_advice(jobs)), link(words, target)], " "), tone)
