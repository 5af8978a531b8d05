"""`record`: state what no source says."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer

from gpuledger.app.cli.context import notify, printable, workspace_of
from gpuledger.app.cli.options import Zone
from gpuledger.models.errors import Refusal

record = typer.Typer(
    help="State maintenance, an outage or a repair, or undo that. Each survives rebuilds and later loads.",
    no_args_is_help=True,
)
commands = typer.Typer()
commands.add_typer(record, name="record")

Hosts = Annotated[str, typer.Argument(metavar="HOSTS", help="A host, or a list such as gpu[01-04,07].")]
Start = Annotated[str, typer.Option("--from", metavar="TIME", help="Its start.")]
End = Annotated[str, typer.Option("--to", metavar="TIME", help="Its end, excluded.")]
Note = Annotated[str, typer.Option(help="Why; it is shown in `audit` and on the host's timeline.")]
Cluster = Annotated[str | None, typer.Option(help="Their cluster, if several have such hosts.")]


@record.command()
def maintenance(
    context: typer.Context,
    hosts: Hosts,
    since: Start,
    until: End,
    note: Note,
    cluster: Cluster = None,
    tz: Zone = None,
) -> None:
    """That time was planned, or will be. Downtime within it does not count against availability.

    Example: gpuledger record maintenance gpu01 --from 2026-09-04 --to 2026-09-05 --note "Switch firmware"
    """
    _state(context, hosts, cluster, action="maintenance", note=note, **_span(context, since, until, tz))


@record.command()
def outage(
    context: typer.Context,
    hosts: Hosts,
    since: Start,
    until: End,
    note: Note,
    cause: Annotated[
        Literal["hardware", "driver", "scheduler", "user", "unknown"] | None,
        typer.Option(help="It also replaces the cause of the outages that this one overlaps."),
    ] = None,
    void: Annotated[
        bool, typer.Option("--void", help="There was no outage, whatever the sources say.")
    ] = False,
    cluster: Cluster = None,
    tz: Zone = None,
) -> None:
    """State an outage, or strike one out.

    Example: gpuledger record outage gpu01 --from 2026-09-04 --to 2026-09-05 --cause hardware --note "PDU"
    """
    if void and cause:
        raise Refusal("What was no outage has no cause. Give --cause or --void.")
    action = "void" if void else "outage"
    _state(context, hosts, cluster, action=action, note=note, cause=cause, **_span(context, since, until, tz))


@record.command()
def repair(
    context: typer.Context,
    hosts: Hosts,
    step: Annotated[
        Literal["reboot", "power-cycle", "rebuild", "rma", "replace"], typer.Option(help="What was done.")
    ],
    note: Note,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="When; now if unset.")] = None,
    cluster: Cluster = None,
    tz: Zone = None,
) -> None:
    """What was done to a host. It is shown on the host's timeline, and decides its next step.

    Example: gpuledger record repair gpu04 --step replace --note "GPU 3 swapped, ticket 812"
    """
    moment = workspace_of(context).time(at, "--at", tz) or datetime.now(UTC)
    _state(context, hosts, cluster, action="repair", note=note, step=step, started_at=moment, ended_at=moment)


@record.command()
def undo(
    context: typer.Context,
    correction_id: Annotated[
        str, typer.Argument(metavar="ID", help="As `record` printed it, or from `audit`.")
    ],
    note: Annotated[str | None, typer.Option(help="Why; it is shown in `audit`.")] = None,
) -> None:
    """Withdraw a statement. Both stay in `audit`.

    Example: gpuledger record undo 3f9a61c2 --note "Wrong day"
    """
    from gpuledger.app.pipeline.statements import withdraw_statement

    workspace = workspace_of(context)
    with workspace.open() as ledger:
        entry = withdraw_statement(ledger, workspace.settings, correction_id, note, datetime.now(UTC), notify)
    print(printable(f"{entry['host_list']}: {entry['summary']}"))


def _span(context: typer.Context, since: str, until: str, tz: str | None) -> dict[str, datetime | None]:
    time = workspace_of(context).time
    return {"started_at": time(since, "--from", tz), "ended_at": time(until, "--to", tz)}


def _state(context: typer.Context, hosts: str, cluster: str | None, **said: Any) -> None:
    from gpuledger.app.pipeline.statements import Statement, record_statement

    workspace = workspace_of(context)
    with workspace.open() as ledger:
        entry = record_statement(
            ledger, workspace.settings, Statement(**said), hosts, cluster, datetime.now(UTC), notify
        )
    print(printable(f"{entry['host_list']}: {entry['summary']}"))
    print(f"To withdraw it: gpuledger record undo {entry['correction_id']}")
