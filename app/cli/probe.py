"""`probe`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuledger.app.cli.agent import HostName
from gpuledger.app.cli.context import notify, workspace_of
from gpuledger.models.ledger.storage import LedgerFolder

commands = typer.Typer()


@commands.command()
def probe(
    context: typer.Context,
    level: Annotated[
        Literal["passive", "compute", "full"],
        typer.Option(help="NVML alone; also products and memory; also transfers and a model."),
    ] = "compute",
    device: Annotated[
        Literal["cuda", "cpu"], typer.Option(help="cpu tries the probe out, and vouches for no GPU.")
    ] = "cuda",
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append the results here instead of stdout.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Repeat, and report the exposure window.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="With --every, probe only once.")] = False,
    deadline: Annotated[
        str, typer.Option(metavar="DURATION", help="A check that takes longer has hung.")
    ] = "60s",
    gpus: Annotated[int | None, typer.Option(min=1, metavar="N", help="Fail if the host has fewer.")] = None,
    host: HostName = None,
) -> None:
    """Test this host's idle GPUs for wrong results, slowness and hangs.

    Exits 0 if all passed, 3 if a check failed, and 1 if a GPU could not be tested.
    `ingest checks` loads the results.

    Example: gpuledger probe --level passive --output probe.jsonl
    """
    from gpuledger.app.node.commands import run_probe

    def drain_seconds() -> float | None:
        workspace = workspace_of(context)
        if not LedgerFolder(workspace.folder).holds_a_ledger():
            return None
        from gpuledger.queries.drains import drain_times

        with workspace.reading(None) as (ledger, scope):
            drains = drain_times(ledger, scope)
        return None if drains.is_too_few else drains.p50_seconds

    raise typer.Exit(
        run_probe(
            notify,
            level=level,
            device=device,
            output=output,
            every=every,
            once=once,
            deadline=deadline,
            gpus=gpus,
            host=host,
            drain_seconds=drain_seconds,
        )
    )
