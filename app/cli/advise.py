"""`advise`."""

from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuledger.app.cli.context import workspace_of
from gpuledger.app.cli.options import AsOf, Cluster, Format, Limit, Pool, Zone, seconds_in
from gpuledger.app.cli.output import emit, pick
from gpuledger.app.cli.policy import this_second
from gpuledger.models.text.tabular import format_time

if TYPE_CHECKING:
    from gpuledger.queries.advice import Advice

commands = typer.Typer()


@commands.command()
def advise(
    context: typer.Context,
    cluster: Cluster = None,
    pool: Pool = None,
    as_of: AsOf = None,
    tz: Zone = None,
    protected_run: Annotated[
        str | None, typer.Option(metavar="TIME", help="The start of a run that must not meet a flagged host.")
    ] = None,
    maintenance: Annotated[
        str | None, typer.Option(metavar="TIME", help="The start of maintenance that will end jobs.")
    ] = None,
    checkpoint_write: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long a checkpoint takes to write.")
    ] = None,
    restart: Annotated[str | None, typer.Option(metavar="DURATION", help="How long a restart takes.")] = None,
    checkpoint_every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The time between checkpoints.")
    ] = None,
    limit: Limit = 20,
    output: Format = "table",
) -> None:
    """For each open warning, ticket or drain; which jobs to move; and free GPUs that are too scattered.

    Example: gpuledger advise --protected-run 2027-01-15T09:00Z --restart 20m
    """
    from gpuledger.models.settings.advice import Booking, ProtectedRun
    from gpuledger.queries import advice as query
    from gpuledger.queries.exclusions.freshness import freshness
    from gpuledger.queries.reliability.risk_history import clusters_in

    workspace = workspace_of(context)
    lengths = {"checkpoint_write": checkpoint_write, "restart": restart, "checkpoint_every": checkpoint_every}
    changes: dict[str, Any] = {
        name: timedelta(seconds=seconds_in(text, f"--{name.replace('_', '-')}"))
        for name, text in lengths.items()
        if text is not None
    }
    if start := workspace.time(protected_run, "--protected-run", tz):
        changes["protected_run"] = [*workspace.settings.advice.protected_run, ProtectedRun(starts_at=start)]
    if start := workspace.time(maintenance, "--maintenance", tz):
        changes["maintenance"] = [*workspace.settings.advice.maintenance, Booking(starts_at=start)]
    with workspace.reading(cluster, pool, zone_name=tz, as_of=as_of) as (ledger, scope):
        settings = workspace.settings.advice.model_copy(update=changes)
        advice = query.advise(ledger, scope, settings)
        ages = freshness(ledger, scope.until or this_second(), workspace.settings.exclusion.max_age)
        clusters = clusters_in(ledger, scope)
    notes = [f"{each.complaint}." for each in ages if each.is_stale and each.cluster in clusters]
    if not advice.scatter:
        notes.append("Running jobs or GPU counts are not known then, so free GPUs cannot be counted.")
    if max(len(advice.flags), len(advice.moves)) > limit and output == "table":
        notes.append(f"Only the first {limit:,} flags and jobs are listed. Raise --limit to see more.")
    place = ("cluster",) if len(clusters) > 1 else ()
    costs = ("stay_seconds", "move_seconds", "pays")
    emit(
        output,
        advice,
        headline=_headline(advice),
        tables={
            "Open flags": pick(
                advice.flags[:limit], *place, "host", "family", "action", "drain_by", "drain_at", "why"
            ),
            "Jobs": pick(advice.moves[:limit], *place, "job_id", "gpus", "host", "trigger", *costs, "why"),
            "Free GPUs": [asdict(each) for each in advice.scatter],
        },
        csv_rows=[
            {"section": name, **asdict(row)}
            for name in ("flags", "moves", "scatter")
            for row in getattr(advice, name)
        ],
        notes=notes,
    )


def _headline(advice: "Advice") -> str:
    drains = {(flag.cluster, flag.host) for flag in advice.flags if flag.action == "drain now"}
    tickets = {(flag.cluster, flag.host) for flag in advice.flags if flag.action == "ticket"} - drains
    hosts = (
        f"Hosts to drain now: {len(drains):,}. To ticket: {len(tickets):,}."
        if advice.are_warnings_known
        else "Which hosts to drain is unknown: no kernel log or metric covers the 48 hours before."
    )
    moves = f"{sum(bool(move.pays) for move in advice.moves):,}" if advice.are_jobs_known else "unknown"
    return f"As of {format_time(advice.as_of)}. {hosts} Jobs worth moving: {moves}."
