"""`availability`, `slo` and `downtime`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpuledger.app.cli.claim import report_claim
from gpuledger.app.cli.context import narrowed, workspace_of
from gpuledger.app.cli.options import (
    Account,
    AsOf,
    By,
    Cluster,
    Format,
    GpuOnly,
    Partition,
    Period,
    PeriodOrAll,
    Pool,
    Since,
    Until,
    User,
    Zone,
)
from gpuledger.app.cli.output import emit, inventory_notes, pick, range_cell, sample_notes
from gpuledger.models.errors import Refusal
from gpuledger.models.stats.statistics import share
from gpuledger.models.text.tabular import NONE_KNOWN, Row, format_range, format_share, format_time

if TYPE_CHECKING:
    from gpuledger.queries.reliability.slo import SloStatus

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
def slo(
    context: typer.Context,
    windows: Annotated[
        list[str] | None,
        typer.Option(
            "--window", help="A length such as 7d, or day, week, month, quarter or year; repeatable."
        ),
    ] = None,
    cluster: Cluster = None,
    pool: Pool = None,
    as_of: AsOf = None,
    tz: Zone = None,
    by: Annotated[
        Literal["cluster", "pool", "model", "driver", "rack", "user", "account", "partition"] | None,
        typer.Option(help="One row for each."),
    ] = None,
    user: User = None,
    account: Account = None,
    partition: Partition = None,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """Each objective against its target: budget left, burn rate, and the costliest incidents.

    Job success is a range while some failures have no known cause. It is met or missed only if both ends are.
    Hosts are shared, so a user, account or partition has only job success.

    Example: gpuledger slo --window month --as-of 2026-10-01
    """
    from gpuledger.models.fleet.hostlist import compress
    from gpuledger.models.rules.catalog import DOWN_CAUSES
    from gpuledger.models.text.windows import calendar, window_named
    from gpuledger.queries.headlines import period_window
    from gpuledger.queries.reliability.costs import costliest_incidents
    from gpuledger.queries.reliability.slo import slo_status
    from gpuledger.queries.schedulers import how_to_load
    from gpuledger.queries.scope import TEAMS, data_span

    workspace = workspace_of(context)
    objectives, zone = workspace.settings.slo, workspace.zone(tz)
    with workspace.reading(cluster, pool, zone_name=tz, as_of=as_of) as (ledger, scope):
        scope = narrowed(ledger, scope, gpu_hosts, user, account, partition)
        to_load = how_to_load(ledger, scope.cluster)
        _, end = data_span(ledger, scope)
        if end is None:
            raise Refusal(f"The ledger has no dated records. {NO_STATES} {to_load.states}")
        chosen = [window_named(name, end, zone) for name in windows or []]
        chosen = chosen or [period_window(None, objectives, end), calendar("month", end, zone)]
        statuses = [
            status for window in chosen for status in slo_status(ledger, scope, objectives, window, by)
        ]
        period = replace(scope, since=chosen[0].since, until=end)
        is_of_teams = scope.team or by in TEAMS
        costliest = [] if is_of_teams else costliest_incidents(ledger, period)
    keys = ("objective", *(["group"] if by else []), "window")
    labels = pick(statuses, *keys)
    emit(
        output,
        {"objectives": statuses, "costliest_incidents": costliest},
        headline=f"Objectives{f' of {scope.team}' if scope.team else ''} as of {format_time(end, zone)}.",
        tables={
            "": [{**label, **_objective_row(each)} for label, each in zip(labels, statuses, strict=True)],
            "Budget spent, by cause": [
                {**label, **_spending_row(each)}
                for label, each in zip(labels, statuses, strict=True)
                if each.spent
            ],
            f"Costliest incidents, {chosen[0].name}": [
                {"hosts": compress(each.hosts), **row}
                for each in costliest
                for row in pick(
                    [each],
                    "started_at",
                    "lost_gpu_hours",
                    "is_loss_assumed",
                    "down_seconds",
                    "failed_attempts",
                    "cause",
                    "reason",
                )
            ],
        },
        csv_rows=[
            {name: value for name, value in asdict(each).items() if name != "spent_by_cause"}
            | {f"spent_{cause}": each.spent_by_cause.get(cause) for cause in DOWN_CAUSES}
            for each in statuses
        ],
        notes=_reasons(statuses, is_split=bool(by))
        + (["Hosts are shared, so availability and incidents are left out."] if is_of_teams else []),
    )


def _objective_row(slo: "SloStatus") -> Row:
    return {
        "value": format_range(slo.value, slo.best_case_value),
        "before": format_range(slo.previous_value, slo.best_case_previous_value),
        "target": slo.target,
        "status": slo.verdict,
        "budget_left_share": range_cell("share", slo.budget_left_share, slo.best_case_budget_left_share),
        "burn_rate": _burn_cell(slo.best_case_burn_rate, slo.burn_rate),
        "burn_rate_24h": _burn_cell(slo.best_case_burn_rate_24h, slo.burn_rate_24h),
        **pick([slo], "sample_size", "unit", "coverage")[0],
    }


def _burn_cell(best: float | None, worst: float | None) -> float | str | None:
    # When every attempt failed for an unknown cause the best case has no rate, which must not hide the worst.
    return None if worst is None else range_cell("rate", best or 0.0, worst)


def _spending_row(slo: "SloStatus") -> Row:
    # A failure of unknown cause may be any other's, but never one of our exclusions.
    has_unknown = slo.spent_by_cause.get("unknown")
    return {
        f"{cause}_share": NONE_KNOWN
        if has_unknown and not spent and cause != "excluded"
        else share(spent, slo.budget or 0)
        for cause, spent in slo.spent_by_cause.items()
    }


def _reasons(statuses: list["SloStatus"], *, is_split: bool) -> list[str]:
    """Why each objective is unknown or unconfirmed. Its rows say much the same, so the first is given."""
    first = {each.objective: each for each in reversed(statuses) if each.reason}
    return [
        f"{f'{each.group}, ' if is_split else ''}{each.window}: {each.reason}"
        for _, each in sorted(first.items())
    ]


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
