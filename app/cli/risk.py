"""`risk` and `backtest`."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gpuledger.app.cli.context import narrowed, notify, workspace_of
from gpuledger.app.cli.options import (
    AsOf,
    Cluster,
    Format,
    GpuOnly,
    PeriodOrAll,
    Pool,
    Since,
    Until,
    WorkloadClass,
    Zone,
)
from gpuledger.app.cli.output import emit, sample_notes
from gpuledger.models.errors import Refusal
from gpuledger.models.text.tabular import counted, format_share, format_time, format_value, heading

if TYPE_CHECKING:
    from gpuledger.queries.reliability.backtest import Scores

commands = typer.Typer()
TABLE_ROWS = 20


@commands.command()
def risk(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    as_of: AsOf = None,
    tz: Zone = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"How many hosts; {TABLE_ROWS} in a table, else all.")
    ] = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Each host's chance of failing within 7 days, worst first, with the reasons.

    Example: gpuledger risk --pool train --limit 10
    """
    from gpuledger.queries.risk import HostRisk, host_risks
    from gpuledger.queries.scope import Scope, data_span

    with workspace_of(context).reading(cluster, pool, zone_name=tz, as_of=as_of) as (ledger, scope):
        scope = narrowed(ledger, scope, gpu_hosts)
        risks = host_risks(ledger, scope)
        _, newest = data_span(ledger, Scope(cluster, pool))
    moment = scope.until or newest
    notes = []
    if unknown := sum(each.score is None for each in risks):
        notes.append(
            f"The risk of {counted(unknown, 'host')} is unknown. `gpuledger doctor` says what is missing."
        )
    if newest and scope.until and (scope.until - newest).days >= 1:
        notes.append(f"The data ends at {format_time(newest)}; failures after that are unknown.")
    emit(
        output,
        risks[:limit],
        headline=f"The chance of a failure in the 7 days from {format_time(moment)}, "
        f"of {counted(len(risks), 'host')}."
        if moment and risks
        else "No host is known at that time.",
        tables={
            "": [
                {"cluster": each.cluster, "host": each.host, "chance": each.score, "is_down": each.is_down}
                | {"reasons": each.reasons}
                for each in risks[: limit or TABLE_ROWS]
            ]
        },
        csv_rows=[asdict(each) for each in risks[:limit]],
        csv_columns=HostRisk,
        notes=notes,
    )


@commands.command()
def backtest(
    context: typer.Context,
    scores: Annotated[
        str | None, typer.Option(metavar="FILE", help="Judge these too: CSV of cutoff, host and score.")
    ] = None,
    cluster: Cluster = None,
    pool: Pool = None,
    period: PeriodOrAll = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    workload_class: WorkloadClass = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """How well the ranking, beside simple baselines, and the exclusion policy would have done here.

    Example: gpuledger backtest --cluster lab
    """
    from gpuledger.queries.exclusions.backtest import policy_backtest
    from gpuledger.queries.reliability import backtest as query

    workspace = workspace_of(context)
    given = _read_scores(scores, tz or workspace.settings.timezone) if scores else None
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts, "all") as (ledger, figures):
        scope = figures.job_scope
        result = query.backtest(ledger, scope, given)
        policy = policy_backtest(ledger, scope, workspace.settings.exclusion, workload_class)
    emit(
        output,
        {**asdict(result), "policy": policy},
        headline=f"The top 5% of hosts held {format_share(result.capture)} "
        f"of {counted(result.failures, 'failure')}, over {counted(result.cutoffs, 'cut-off')}."
        if result.failures
        else "Capture is unknown: it takes 10 weeks of history, and failures after the ninth.",
        period=figures.period,
        tables={
            "Capture, with 95% intervals": [asdict(each) for each in result.rankings],
            "Calibration of the model": [asdict(each) for each in result.calibration],
            "What the exclusion policy would have avoided, and cost": [
                {"measure": heading(name), "value": format_value(name, value)}
                for name, value in asdict(policy).items()
            ],
        },
        notes=sample_notes(result.is_too_few, None, ""),
    )


def _read_scores(path: str, zone_name: str | None) -> "Scores":
    from gpuledger.ingest.io.files import find_files
    from gpuledger.ingest.options import ReadOptions
    from gpuledger.ingest.sources.scores import read_scores

    with ExitStack() as cleanup:
        files = find_files([path], cleanup)
        if len(files) != 1:
            raise Refusal(f"{path} is not one file. Give --scores a CSV file of cutoff, host and score.")
        try:
            scores, notices = read_scores(files[0], ReadOptions(timezone=zone_name))
        except Refusal as refusal:
            raise Refusal(f"{path}: {refusal}") from refusal
    for notice in notices:
        notify(notice)
    return scores
