"""`agent`."""

import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.app.cli.context import notify
from gpuledger.app.cli.options import seconds_in
from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import DAY

commands = typer.Typer()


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
    host: Annotated[str | None, typer.Option(help="This host's name; else NODE_NAME, else its own.")] = None,
) -> None:
    """Report this host's GPU health from NVML, where DCGM is not installed.

    Example: gpuledger agent --output /var/log/gpu-health.prom
    """
    from gpuledger.ingest.node.host_metrics import HostMetrics
    from gpuledger.ingest.node.outputs import SampleFile, serve
    from gpuledger.ingest.node.poller import Poller

    interval_seconds, deadline_seconds = _seconds(every, "--every"), _seconds(deadline, "--deadline")
    metrics = HostMetrics(host or os.environ.get("NODE_NAME") or socket.gethostname())
    file = SampleFile(output or Path("-"), has_xids=not once) if output or once else None
    if not file:
        notify(f"Serving GPU metrics on {address} port {serve(metrics, address, port)}.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    poller = Poller(deadline_seconds, metrics.hear)
    problem = None
    try:
        while True:
            next_poll = time.monotonic() + interval_seconds
            reading = poller.poll()
            if file:
                file.write_xids(metrics)
            metrics.update(reading)
            if file:
                file.write_poll(metrics)
            if reading.problem != problem:
                problem = reading.problem
                notify(
                    f"Cannot read the NVIDIA driver: {problem}." if problem else "The driver answers again."
                )
            if once:
                return
            time.sleep(max(0, next_poll - time.monotonic()))
    finally:
        poller.close()
        if file:
            file.write_xids(metrics)


def _seconds(text: str, flag: str) -> float:
    seconds = seconds_in(text, flag)
    if not 0.1 <= seconds <= DAY:
        raise Refusal(f"{flag}: choose a time from 0.1s to 1d.")
    return seconds
