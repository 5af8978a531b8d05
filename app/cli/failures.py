"""`failures`, `drivers` and `warnings`."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from gpuledger.app.cli.context import workspace_of
from gpuledger.app.cli.options import (
    ByFault,
    Cluster,
    Format,
    GpuOnly,
    Period,
    PeriodOrAll,
    Pool,
    Since,
    Until,
    Zone,
)
from gpuledger.app.cli.output import emit, pick, sample_notes
from gpuledger.models.errors import Refusal
from gpuledger.models.fleet.hostlist import compress
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import Row, counted, format_share

commands = typer.Typer()
NO_EXPOSURE = "A rate needs the time that hosts were in service."


def _rate_with_interval(row: Row) -> str:
    rate, low, high = (row[f"per_1000_host_days{end}"] for end in ("", "_low", "_high"))
    return "unknown" if rate is None else f"{rate:,.2f} ({low:,.2f} to {high:,.2f})"


def _shown(rows: list[dict[str, object]], *names: str) -> list[Row]:
    return [
        {name: _rate_with_interval(row) if name == "per_1000_host_days" else row[name] for name in names}
        for row in rows
    ]


@commands.command()
def failures(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: Period = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: ByFault = "family",
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Failures per 1,000 host-days with 95% intervals, MTBF and MTTR, and shared events.

    Example: gpuledger failures --by rack
    """
    from gpuledger.queries.reliability import failure_rates as query
    from gpuledger.queries.schedulers import how_to_load

    workspace = workspace_of(context)
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts) as (ledger, figures):
        scope = figures.job_scope
        to_load = how_to_load(ledger, scope.cluster)
        total, groups = query.failure_rate(ledger, scope), query.failure_rates_by(ledger, scope, by)
        shared = query.shared_events(ledger, scope)
    rows = [asdict(each) for each in (total, *groups)]
    counts = ("failures", "host_failures", "uncovered_failures", "host_days")
    emit(
        output,
        {**rows[0], "by": by, "groups": groups, "shared_events": shared},
        headline=f"Failures per 1,000 host-days: {_rate_with_interval(rows[0])}.",
        period=figures.period,
        tables={
            "": _shown(
                rows, "group", *counts, "per_1000_host_days", "mtbf_seconds", "mttr_seconds", "is_too_few"
            ),
            "Shared events": [asdict(each) | {"hosts": compress(each.hosts)} for each in shared],
        },
        csv_rows=rows,
        notes=sample_notes(total.is_too_few, total.coverage, "of host time")
        if total.host_days
        else [f"{NO_EXPOSURE} {to_load.states}"],
    )


@commands.command()
def drivers(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: PeriodOrAll = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: Annotated[
        Literal["cluster", "pool", "model", "rack"] | None, typer.Option(help="Compare within each.")
    ] = None,
    rollout: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Judge this version's rollout: go on, stop, or how long to wait."
        ),
    ] = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Whether a driver version fails more than the others, allowing for exposure and GPU model.

    Example: gpuledger drivers --pool train --rollout 580.65.06
    """
    from gpuledger.queries.reliability.drivers import DriverComparison, compare_drivers
    from gpuledger.queries.reliability.failure_rates import failure_rates_by
    from gpuledger.queries.reliability.rollout import rollout_verdict
    from gpuledger.queries.schedulers import how_to_load

    if rollout and by:
        raise Refusal("A rollout has one verdict. Leave out --by, and narrow it with --cluster or --pool.")
    if rollout and period not in (None, "all"):
        raise Refusal("A period that slides would forget a rollout's evidence. Give a fixed --from, or none.")
    workspace = workspace_of(context)
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts, "all") as (ledger, figures):
        scope = figures.job_scope
        if rollout:
            verdict = rollout_verdict(ledger, scope, rollout)
            row = asdict(verdict)
            emit(output, row, headline=verdict.summary, period=figures.period, tables={"": [row]})
            return
        to_load = how_to_load(ledger, scope.cluster)
        rows = [asdict(each) for each in compare_drivers(ledger, scope, by)]
        exposed = sum(rate.host_days for rate in failure_rates_by(ledger, scope, None))
    worse = sorted({row["driver_version"] for row in rows if row["verdict"] == "worse"})
    coverage = round(sum(row["host_days"] for row in rows) / exposed, 6) if exposed else None
    names = (
        *(["group"] if by else []),
        "driver_version",
        "verdict",
        "hosts",
        "host_days",
        "failures",
        "driver_failures",
        "unknown_failures",
        "per_1000_host_days",
    )
    headline = f"Worse than the others: {', '.join(worse)}." if worse else "No version is shown to be worse."
    emit(
        output,
        {"worse": worse, "coverage": coverage, "versions": rows},
        headline=headline
        if rows
        else "Driver versions are unknown. They come from kernel logs or DCGM metrics.",
        period=figures.period,
        tables={"": _shown(rows, *names, "measure", "times_others", "p_value")},
        csv_rows=rows,
        csv_columns=DriverComparison,
        notes=sample_notes(False, coverage, "of host time with a known version")
        if exposed
        else [f"{NO_EXPOSURE} {to_load.states}"],
    )


@commands.command()
def warnings(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: PeriodOrAll = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: ByFault = "family",
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """How long before a failure the first warning came, and how often warnings are right.

    Example: gpuledger warnings --by family
    """
    from gpuledger.queries.reliability.warning_time import warning_times

    workspace = workspace_of(context)
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts, "all") as (ledger, figures):
        scope = figures.job_scope
        total, *groups = warning_times(ledger, scope, by)
    names = ("group", "failures", "recall", "no_warning_share", "median_lead_seconds", "alerts", "precision")
    emit(
        output,
        {**asdict(total), "by": by, "groups": groups},
        headline=f"{format_share(total.recall)} of {counted(total.failures, 'failure')} warned "
        f"within 48 hours; median warning time: {format_duration(total.median_lead_seconds)}."
        if total.failures
        else "Warning time is unknown: no failure happened on a host that had kernel logs or metrics.",
        period=figures.period,
        tables={"": pick([total, *groups], *names, "coverage", "is_too_few")},
        csv_rows=[asdict(each) for each in (total, *groups)],
        notes=sample_notes(total.is_too_few, total.coverage, "of failures"),
    )
