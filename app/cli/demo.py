"""`demo`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from gpuledger.app.cli.context import notify, progress, workspace_of
from gpuledger.models.text.tabular import counted

commands = typer.Typer()


@commands.command()
def demo(
    context: typer.Context,
    seed: Annotated[int, typer.Option(help="Another seed gives another history.")] = 1,
    hosts: Annotated[int, typer.Option(help="Hosts of 8 GPUs each.")] = 512,
    days: Annotated[int, typer.Option(help="The length of the history.")] = 120,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the history ends; now if unset.")
    ] = None,
) -> None:
    """Fill the ledger with a simulated fleet. It replaces an earlier one, and never real data.

    Example: gpuledger --ledger demo-ledger demo --hosts 64 --days 30
    """
    from gpuledger.app.demo import Scenario, replace_with_simulation

    workspace = workspace_of(context)
    scenario = Scenario(seed, hosts, days, workspace.time(until, "--until") or datetime.now(UTC))
    with progress() as show:
        landings = replace_with_simulation(scenario, workspace.folder, workspace.settings, notify, show)
    records = sum(landing.records_read for landing in landings)
    notify(
        f"Simulated {hosts:,} hosts for {counted(days, 'day')}, "
        f"and read {records:,} records into {workspace.folder}."
    )
    notify("Look at them with `gpuledger serve` on the same ledger. Keep your own data in another.")
