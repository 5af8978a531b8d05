"""`slo`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpuledger.app.cli.availability import NO_STATES
from gpuledger.app.cli.context import narrowed, workspace_of
from gpuledger.app.cli.options import (
    Account,
    AsOf,
    Cluster,
    Format,
    GpuOnly,
    Partition,
    Pool,
    User,
    Zone,
)
from gpuledger.app.cli.output import emit, pick, range_cell
from gpuledger.models.errors import Refusal
from gpuledger.models.stats.statistics import share
from gpuledger.models.text.tabular import NONE_KNOWN, Row, format_range, format_time

if TYPE_CHECKING:
    from gpuledger.queries.reliability.slo import SloStatus

commands = typer.Typer()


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
