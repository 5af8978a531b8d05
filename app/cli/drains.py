"""`drains` and `remediation`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gpuledger.app.cli.context import workspace_of
from gpuledger.app.cli.options import (
    By,
    ByFault,
    Cluster,
    Format,
    GpuOnly,
    Limit,
    Period,
    PeriodOrAll,
    Pool,
    Since,
    Until,
    Zone,
    seconds_in,
)
from gpuledger.app.cli.output import emit, pick, sample_notes
from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted

if TYPE_CHECKING:
    from gpuledger.queries.drains import DrainTimes

commands = typer.Typer()


@commands.command()
def drains(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: Period = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: By = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="What a deadline such as 4h would have saved and killed."),
    ] = None,
    limit: Limit = 10,
    rows: Annotated[
        Literal["summary", "drains", "phases", "deadline"], typer.Option(help="The table that CSV holds.")
    ] = "summary",
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """How long drains take, and which jobs hold the slow ones.

    Example: gpuledger drains --deadline 4h
    """
    from gpuledger.queries import drains as query
    from gpuledger.queries.schedulers import how_to_load

    if rows == "deadline" and not deadline:
        raise Refusal("--rows deadline needs a deadline. Add one, as in --deadline 4h.")
    workspace = workspace_of(context)
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts) as (ledger, figures):
        scope = figures.job_scope
        to_load = how_to_load(ledger, scope.cluster)
        total = query.drain_times(ledger, scope)
        groups = query.drain_times_by(ledger, scope, by) if by else []
        slowest = query.slowest_drains(ledger, scope, limit)
        effect, effects = None, []
        if deadline:
            seconds = seconds_in(deadline, "--deadline")
            effect = query.deadline_effect(ledger, scope, seconds)
            split = [query.deadline_effect(ledger, scope, seconds, by, each.group) for each in groups]
            effects = [{"group": each.group, **asdict(each)} for each in split or [effect] if each]
    phases = [{"group": each.group, **asdict(phase)} for each in groups or [total] for phase in each.phases]
    marks = ("p50_seconds", "p90_seconds", "p99_seconds")
    summary = ("group", "count", "open", "idle", "not_measurable", *marks, "stranded_gpu_hours", "is_too_few")
    holders = ("blocking_job_id", "blocking_user", "time_limit_seconds", "stranded_gpu_hours", "reason")
    notes = sample_notes(total.is_too_few and total.count > 0, total.coverage, "of drains")
    if effect and effect.lost_gpu_hours:
        notes.append(
            "A killed job loses its work since a checkpoint, and a restart. Unless its last save came before "
            f"the deadline, one is assumed every {format_duration(scope.checkpoint_seconds)}."
        )
    emit(
        output,
        {
            **asdict(total),
            "by": by,
            "groups": groups,
            "drains": slowest,
            "deadline": effect,
            "deadlines": effects,
        },
        headline=_headline(total),
        period=figures.period,
        tables={
            "": pick(groups or [total], *summary),
            "Percentiles, with 95% intervals": [
                {
                    "percentile": name,
                    "seconds": getattr(total, f"{name}_seconds"),
                    "low_seconds": low,
                    "high_seconds": high,
                }
                for name, (low, high) in total.intervals_seconds.items()
                if total.count
            ],
            "Open and slowest drains": pick(
                slowest, "host", "requested_at", "waited_seconds", "is_open", *holders
            ),
            "Phases": [phase for phase in phases if phase["drains"]],
            "With the deadline": effects,
        },
        csv_rows={
            "summary": [
                {**row, "coverage": each.coverage}
                | {
                    f"{name}_seconds_{side}": bound
                    for name, bounds in each.intervals_seconds.items()
                    for side, bound in zip(("low", "high"), bounds, strict=True)
                }
                for each in groups or [total]
                for row in pick([each], *summary)
            ],
            "drains": [asdict(each) for each in slowest],
            "phases": phases,
            "deadline": effects,
        }[rows],
        csv_columns={"drains": query.Drain, "deadline": query.DeadlineEffect}.get(rows, ()),
        notes=notes + ([to_load.drains] if total.not_measurable or not total.count + total.idle else []),
    )


def _headline(total: "DrainTimes") -> str:
    if not total.count:
        is_known = total.idle and not total.not_measurable
        return "No drain of a busy host was seen." if is_known else "Drain time is not measurable."
    unreached = f"over {format_duration(total.longest_seconds)}"
    marks = ", ".join(
        f"{name} {unreached if seconds is None else format_duration(seconds)}"
        for name, seconds in (
            ("p50", total.p50_seconds),
            ("p90", total.p90_seconds),
            ("p99", total.p99_seconds),
        )
    )
    return f"{counted(total.count, 'drain')} of busy hosts, {total.open:,} still open: {marks}."


@commands.command()
def remediation(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: PeriodOrAll = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: ByFault = "family",
    rows: Annotated[
        Literal["steps", "loops", "recurrence", "fixes", "trials", "cost"],
        typer.Option(help="The table that CSV holds."),
    ] = "steps",
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """The next repair step for each host, which step fixes which fault, and reboot loops.

    Example: gpuledger remediation --by model
    """
    from gpuledger.queries.advice import remediation as query
    from gpuledger.queries.advice.fixes import Fix, Trial, fixes, repair_trials

    workspace = workspace_of(context)
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts, "all") as (ledger, figures):
        scope = figures.job_scope
        steps, loops = query.next_steps(ledger, scope), query.reboot_loops(ledger, scope)
        returns = query.recurrence(ledger, scope, by)
        trials = repair_trials(ledger, scope, by)
        costs = query.whole_host_cost(ledger, scope, None if by == "family" else by)
    held = fixes(trials)
    unresolved = sum(step.is_unresolved for step in steps)
    is_known = bool(steps or loops or returns)
    parts: dict[str, tuple[type, list[Any]]] = {
        "steps": (query.NextStep, steps),
        "loops": (query.RebootLoop, loops),
        "recurrence": (query.Recurrence, returns),
        "fixes": (Fix, held),
        "trials": (Trial, trials),
        "cost": (query.WholeHostCost, costs),
    }
    kind, chosen = parts[rows]
    emit(
        output,
        {"next_steps": steps, "loops": loops, "recurrence": returns, "whole_host_cost": costs}
        | {"fixes": held, "trials": trials},
        headline=f"Hosts with an unresolved fault: {unresolved:,}. Reboot loops: {len(loops):,}."
        if is_known
        else "No fault or reboot loop is on record. `gpuledger doctor` says whether any could be.",
        period=figures.period,
        tables={
            "Next steps: now if unresolved, or else when it returns": [asdict(each) for each in steps],
            "Steps that held for 7 days in service": [asdict(each) for each in held],
            "Reboot loops": [asdict(each) for each in loops],
            "Faults back within 7 days of a reboot": [asdict(each) for each in returns],
            "Whole hosts out for one GPU": [asdict(each) for each in costs if each.failures],
        },
        csv_rows=[asdict(each) for each in chosen],
        csv_columns=kind,
    )
