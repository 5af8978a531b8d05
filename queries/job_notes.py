"""The sentences that commands, pages and alerts say about job success."""

from functools import partial

from gpuledger.models.settings.slo import Objectives
from gpuledger.models.text.tabular import counted, format_range, format_value
from gpuledger.queries.job_success import JobSuccess
from gpuledger.queries.scope import (
    Scope,
)

LAUNCHES_UNSEEN = (
    "How many jobs got to start is unknown: `sacct` shows a failed launch as a cancel or an exit code. "
    "Load `gpuledger ingest slurmctld LOG`."
)
# Kernel logs would narrow the range little if fewer of the unknown failures than this share lack them.
_WORTH_LOADING_LOGS = 0.1


def unknown_cause_advice(jobs: JobSuccess) -> str:
    """How many failures have no known cause, and what to load to find out."""
    count, unwatched = jobs.unknown_failures, jobs.unknown_failures_without_logs
    fact = f"The cause of {counted(count, 'failed attempt')} is unknown"
    output = "job output (`gpuledger ingest job-logs FOLDER`)"
    if unwatched < count * _WORTH_LOADING_LOGS:
        return f"{fact}. To narrow the range, load {output}, or see `gpuledger why JOB` for each."
    return (
        f"{fact}, and {unwatched:,} of them ran on hosts without logs or metrics. To narrow the range, "
        f"load kernel logs (`gpuledger ingest kernel LOG_FOLDER`) and {output}."
    )


def why_no_attempts(jobs: JobSuccess, scope: Scope, how_to_load: str) -> str:
    """Why there is nothing to count, and what to do."""
    if jobs.left_out:
        others = ", ".join(f"{count:,} {outcome}" for outcome, count in jobs.left_out.items())
        return f"No attempt completed or failed in this period. Those left out: {others}."
    if scope.team:
        return f"No job of {scope.team} ended in this period. Choose a longer one."
    return f"No job ended in this period. {how_to_load}"


def platform_cost(jobs: JobSuccess, objectives: Objectives) -> str:
    """A sentence on the attempts that the platform ended, and what they lost."""
    if not (most := jobs.platform_failures + jobs.unknown_failures):
        return "No attempt is known to have failed because of the platform."
    ended = f"{jobs.platform_failures:,} to " * bool(jobs.unknown_failures) + counted(most, "attempt")
    hours = format_range(
        jobs.platform_lost_gpu_hours, jobs.platform_lost_gpu_hours_high, partial(format_value, "gpu_hours")
    )
    if jobs.platform_lost_gpu_hours_high is None:
        return f"The platform ended {ended}, whose GPU-hours are unknown."
    money = platform_cost_in_money(jobs, objectives)
    return f"The platform ended {ended}, and so lost {hours} GPU-hours{f', worth {money}' if money else ''}."


def platform_cost_in_money(jobs: JobSuccess, objectives: Objectives) -> str | None:
    """As in "120 to 480 EUR". None without a price or the GPU-hours."""
    price, most = objectives.gpu_hour_price, jobs.platform_lost_gpu_hours_high
    if not price or most is None:
        return None
    money = format_range(jobs.platform_lost_gpu_hours, most, lambda hours: f"{(hours or 0) * price:,.0f}")
    return f"{money} {objectives.currency}"
