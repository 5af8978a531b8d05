"""`interruptions`: what a failure rate means for one training job."""

from dataclasses import asdict
from math import ceil
from typing import Annotated

import typer

from gpuledger.app.cli.context import workspace_of
from gpuledger.app.cli.failures import NO_EXPOSURE
from gpuledger.app.cli.options import (
    By,
    Cluster,
    Format,
    GpuOnly,
    PeriodOrAll,
    Pool,
    Since,
    Until,
    Zone,
    seconds_in,
)
from gpuledger.app.cli.output import emit, pick, sample_notes
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import counted

commands = typer.Typer()


@commands.command()
def interruptions(
    context: typer.Context,
    gpus: Annotated[int, typer.Option(min=1, help="The job's size.")],
    length: Annotated[str, typer.Option(metavar="DURATION", help="How long it runs.")] = "24h",
    checkpoint_write: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long a checkpoint stalls it; from [advice] if unset."),
    ] = None,
    checkpoint_every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Its interval; the best one if unset.")
    ] = None,
    restart: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="From a failure until it trains again; from [advice] if unset."
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(min=0, help="Failures per 1,000 host-days, instead of the ledger's.")
    ] = None,
    repair: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Mean repair time, instead of the ledger's.")
    ] = None,
    gpus_per_host: Annotated[
        int | None, typer.Option(min=1, help="The fleet's commonest if unset, else 8.")
    ] = None,
    cluster: Cluster = None,
    pool: Pool = None,
    period: PeriodOrAll = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: By = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """The chance that a job is interrupted, its best checkpoint interval, and the spares it needs.

    Example: gpuledger interruptions --gpus 1024 --length 7d --checkpoint-write 2m
    """
    from gpuledger.models.stats.interruptions import TrainingJob, outlook
    from gpuledger.queries.reliability import failure_rates as query
    from gpuledger.queries.schedulers import how_to_load

    workspace = workspace_of(context)
    usual = workspace.settings.advice
    measured, covered = [], None
    if rate is None:
        with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts, "all") as (
            ledger,
            chosen,
        ):
            scope, covered = chosen.job_scope, chosen.period
            to_load = how_to_load(ledger, scope.cluster)
            measured = [each for each in query.failure_rates_by(ledger, scope, by) if each.host_days]
            gpus_per_host = gpus_per_host or query.gpus_per_host(ledger, scope)
        if not measured:
            raise Refusal(f"{NO_EXPOSURE} {to_load.states} Or give --rate.")
    elif by:
        raise Refusal("--by splits the ledger's rates, which --rate replaces. Leave out one of them.")
    elif not gpus_per_host and LedgerFolder(workspace.folder).holds_a_ledger():
        with workspace.reading(cluster, pool) as (ledger, scope):
            gpus_per_host = query.gpus_per_host(ledger, scope)
    job = TrainingJob(
        hosts=ceil(gpus / (gpus_per_host or 8)),
        run_seconds=seconds_in(length, "--length"),
        checkpoint_write_seconds=usual.checkpoint_write.total_seconds()
        if checkpoint_write is None
        else seconds_in(checkpoint_write, "--checkpoint-write"),
        restart_seconds=usual.restart.total_seconds()
        if restart is None
        else seconds_in(restart, "--restart"),
        checkpoint_every_seconds=seconds_in(checkpoint_every, "--checkpoint-every")
        if checkpoint_every
        else None,
    )
    repair_seconds = seconds_in(repair, "--repair") if repair else None
    rows = [] if rate is None else [{"group": "given", **asdict(outlook(job, rate, repair_seconds))}]
    for each in measured:
        middle, low, high = (
            outlook(job, value or 0.0, repair_seconds or each.mttr_seconds)
            for value in (each.per_1000_host_days, each.per_1000_host_days_low, each.per_1000_host_days_high)
        )
        # No failure so far bounds the rate, and does not make it zero.
        figures = asdict(middle) if each.failures else dict.fromkeys(asdict(middle))
        rows.append(
            {"group": each.group, **figures}
            | {
                "interruption_chance_low": low.interruption_chance,
                "interruption_chance_high": high.interruption_chance,
            }
            | dict(pick([each], "failures", "coverage", "is_too_few")[0])
        )
    emit(
        output,
        {"job": job, "outlooks": rows},
        headline=f"A job on {counted(job.hosts, 'host')} of {counted(gpus_per_host or 8, 'GPU')} "
        f"for {format_duration(job.run_seconds)}. "
        f"A checkpoint takes {format_duration(job.checkpoint_write_seconds)}, "
        f"and a restart {format_duration(job.restart_seconds)}.",
        period=covered,
        tables={"": rows},
        notes=sample_notes(any(each.is_too_few for each in measured), None, "")
        + ([] if gpus_per_host else ["No host's GPU count is known, so 8 is assumed. Give --gpus-per-host."]),
    )
