"""The overview's error budgets, and how they were spent over the period."""

from gpuledger.dashboards.charts.figures import burn_down
from gpuledger.dashboards.kit.blocks import Blocks, Chart
from gpuledger.dashboards.kit.markup import (
    heading,
    joined,
    link,
    notice,
)
from gpuledger.dashboards.kit.parts import (
    no_jobs,
    no_states,
)
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, percent
from gpuledger.models.rules.catalog import PLATFORM_CAUSES
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_range
from gpuledger.queries.browse.series import (
    down_time_by_step,
    failed_attempts_by_step,
)
from gpuledger.queries.reliability.slo import LEAST_COVERAGE, SloStatus

NAMES = {"availability": "Availability", "job_success": "Job success"}


def section(view: View, status: SloStatus) -> Blocks:
    is_hosts = status.objective == "availability"
    title = f"{NAMES[status.objective]} budget"
    if status.budget is None or status.spent is None or status.budget_left_share is None:
        yield heading(title)
        yield notice(no_states(view) if is_hosts else no_jobs(view))
        return
    if status.is_range:
        yield from _budget_range(view, status, status.budget, status.budget_left_share)
        return
    length = format_duration if is_hosts else amount
    unit = "of host time down" if is_hosts else "failed, users' own aside"
    caption = f"{length(status.spent)} {unit}; the target allows {length(status.budget)}."
    if is_hosts and (status.coverage or 0) < LEAST_COVERAGE:
        caption += f" Only {percent(status.coverage)} of host time was seen."
    if is_hosts:
        caption = joined(
            [
                caption,
                link("The app's Incidents page has the SLA claim.", view.link("incidents", view="claim")),
            ],
            " ",
        )
    yield heading(f"{title}: {_budget_state(status.budget_left_share)}", caption)
    steps = view.ask(down_time_by_step if is_hosts else failed_attempts_by_step, view.edges)
    spending = [row for row in steps if is_hosts or row["cause"] != "user"]
    yield Chart(f"{status.objective}_budget", burn_down(view, {"Budget left": (spending, status.budget)}))


def _budget_range(view: View, status: SloStatus, budget: float, left: float) -> Blocks:
    """The job success budget with and without the failures of unknown cause."""
    steps = view.ask(failed_attempts_by_step, view.edges)
    state, lines = f"{_budget_state(left)} at worst", {}
    if status.best_case_budget and status.best_case_budget_left_share is not None:
        state = f"{_budget_state(status.best_case_budget_left_share)} at best, {state}"
        lines["At best"] = [row for row in steps if row["cause"] in PLATFORM_CAUSES], status.best_case_budget
    lines["At worst"] = [row for row in steps if row["cause"] != "user"], budget
    spent = format_range(status.best_case_spent or 0, status.spent, amount)
    allowed = format_range(status.best_case_budget or 0, budget, amount)
    caption = f"{spent} failed, users' own aside; the target allows {allowed}."
    if not status.can_judge_best_case:
        caption += " The best case has too few attempts to judge."
    yield heading(f"Job success budget: {state}", caption)
    yield Chart("job_success_budget", burn_down(view, lines))


def _budget_state(left: float) -> str:
    return f"{percent(left)} left" if left >= 0 else f"spent {amount(1 - left)} times over"
