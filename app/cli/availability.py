"""`availability` and `downtime`."""

from dataclasses import asdict
from typing import Annotated

import typer

from gpuledger.app.cli.claim import report_claim
from gpuledger.app.cli.context import narrowed, workspace_of
from gpuledger.app.cli.options import (
    By,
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
from gpuledger.app.cli.output import emit, inventory_notes, pick, sample_notes
from gpuledger.models.errors import Refusal
from gpuledger.models.stats.statistics import share
from gpuledger.models.text.tabular import format_share

commands = typer.Typer()
NO_STATES = "Nothing says when hosts were in service in this period."


@commands.command()
def availability(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: Period = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: By = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Host time by state, and the share of it that was available.

    Example: gpuledger availability --from 2026-09-01 --to 2026-10-01 --by pool
    """
    from gpuledger.queries import availability as query
    from gpuledger.queries.domains import domain_availability
    from gpuledger.queries.schedulers import how_to_load

    workspace = workspace_of(context)
    with workspace.reporting(cluster, pool, period, since, until, tz, gpu_hosts) as (ledger, figures):
        scope, total = figures.host_scope, figures.hosts
        to_load = how_to_load(ledger, scope.cluster)
        domains = domain_availability(ledger, scope)
        groups = query.availability_by(ledger, scope, by) if by else []
        partial = query.clusters_without_inventory(ledger, scope)
    names = (
        "group",
        "availability",
        "usable_availability",
        "gpu_availability",
        "hosts",
        "outages",
        "coverage",
    )
    rows = groups or [total]
    all_seconds = sum(total.host_seconds.values())
    emit(
        output,
        {**asdict(total), "by": by, "groups": groups, "domains": domains},
        headline=f"Availability was {format_share(total.availability)}.",
        period=figures.period,
        tables={
            "": pick(rows, *names, "is_too_few"),
            "NVLink domains": [asdict(each) for each in domains],
            "Host time": [
                {"state": state, "host_seconds": seconds, "share": share(seconds, all_seconds)}
                for state, seconds in total.host_seconds.items()
            ],
            "Down time by cause": [
                {"cause": cause, "host_seconds": seconds}
                for cause, seconds in total.down_seconds_by_cause.items()
                if seconds
            ],
        },
        csv_rows=[
            {**row, **{f"{state}_seconds": seconds for state, seconds in each.host_seconds.items()}}
            for each, row in zip(rows, pick(rows, *names, "is_too_few", "since", "until"), strict=True)
        ],
        notes=[
            *(
                [f"{NO_STATES} {to_load.states}"]
                if total.availability is None
                else sample_notes(total.is_too_few, total.coverage, "of host time")
            ),
            *inventory_notes(partial),
        ],
    )


@commands.command()
def downtime(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    period: PeriodOrAll = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    by: By = None,
    claim: Annotated[
        bool,
        typer.Option("--claim", help="List each outage, what is excluded, and the contract's credit."),
    ] = False,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Each host's downtime by calendar month, or an SLA claim. The table omits hosts that were never down.

    Example: gpuledger downtime --from 2026-09-01 --to 2026-10-01 --tz Europe/Berlin --claim
    """
    from gpuledger.queries.reliability import downtime as query
    from gpuledger.queries.schedulers import how_to_load

    workspace = workspace_of(context)
    zone = workspace.zone(tz)
    if claim and by:
        raise Refusal("A claim is split as its contract says, not by --by. Leave out one of them.")
    with workspace.reading(cluster, pool, since, until, tz) as (ledger, scope):
        chosen = workspace.headlines(ledger, scope, period, tz, "all")
        scope = chosen.job_scope
        if claim:
            report_claim(ledger, scope, gpu_hosts, workspace.settings.slo, zone, output)
            return
        scope = narrowed(ledger, scope, gpu_hosts)
        to_load = how_to_load(ledger, scope.cluster)
        hosts = [asdict(each) for each in query.monthly_downtime(ledger, scope, zone)]
        rows = [asdict(each) for each in query.monthly_downtime_by(ledger, scope, zone, by)] if by else hosts
    down = [row for row in hosts if row["down_seconds"]]
    seen = [row for row in hosts if row["down_seconds"] is not None]
    excluded = ["excluded_seconds"] if any(row["excluded_seconds"] for row in hosts) else []
    figures = ("down_seconds", *excluded, "availability", "outages", "unknown_seconds")
    emit(
        output,
        rows,
        headline=f"{len(down):,} of {len(seen):,} observed host-months had downtime ({zone})."
        if seen
        else "Downtime is unknown.",
        period=chosen.period,
        tables={
            "": pick(rows, "month", "group", "hosts", *figures)
            if by
            else pick(down, "month", "cluster", "host", *figures, "reasons")
        },
        csv_rows=rows,
        csv_columns=query.GroupDowntime if by else query.MonthlyDowntime,
        notes=[] if seen else [f"{NO_STATES} {to_load.states}"],
    )
