"""`agent` and `node-package`."""

from pathlib import Path
from typing import Annotated

import typer

from gpuledger.app.cli.context import notify

commands = typer.Typer()
HostName = Annotated[str | None, typer.Option(help="This host's name; else NODE_NAME, else its own.")]


@commands.command()
def agent(
    address: Annotated[str, typer.Option(help="Where to listen. There is no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to serve on.")] = 9400,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append samples here instead; - for stdout.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Poll once, to --output or stdout.")] = False,
    every: Annotated[str, typer.Option(metavar="DURATION", help="The time between polls.")] = "30s",
    deadline: Annotated[
        str, typer.Option(metavar="DURATION", help="A poll that takes longer means a hung driver.")
    ] = "20s",
    host: HostName = None,
    probes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also report the latest results in this file.")
    ] = None,
    only_probes: Annotated[
        bool, typer.Option("--only-probes", help="Report nothing else, beside dcgm-exporter.")
    ] = False,
) -> None:
    """Report this host's GPU health from NVML, where DCGM is not installed.

    Example: gpuledger agent --output /var/log/gpu-health.prom
    """
    from gpuledger.app.node.commands import run_agent

    run_agent(
        notify,
        address=address,
        port=port,
        output=output,
        once=once,
        every=every,
        deadline=deadline,
        host=host,
        probes=probes,
        only_probes=only_probes,
    )


@commands.command()
def node_package(file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")]) -> None:
    """Write the agent, probe and gate check as one file for GPU hosts.

    It needs only Python 3.9 or later, and PyTorch for probes.

    Example: gpuledger node-package gpuledger-node
    """
    from gpuledger.app.node.package import write_node_package

    notify(f"Wrote {file}, {write_node_package(file) / 1000:.0f} kB.")
