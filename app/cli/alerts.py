"""`alerts` and `metrics`."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.app.cli.context import notify, notify_left_out, settings_for_hosts, workspace_of
from gpuledger.app.cli.options import Format, GpuOnly
from gpuledger.app.cli.output import emit, pick
from gpuledger.models.errors import Refusal

commands = typer.Typer()


@commands.command()
def alerts(
    context: typer.Context,
    send: Annotated[bool, typer.Option("--send", help="Send them to each [[alertmanager]].")] = False,
    gpu_hosts: GpuOnly = None,
    output: Format = "table",
) -> None:
    """The alerts that are firing. `sync` sends them after each round.

    Example: gpuledger alerts --send
    """
    from gpuledger.app.monitoring import announce
    from gpuledger.app.pipeline.auto import Outcome
    from gpuledger.queries.reliability.alerts import current_alerts
    from gpuledger.queries.scope import Scope

    workspace = workspace_of(context)
    if send:
        workspace.require_settings_file()
    if send and not workspace.settings.alertmanager:
        raise Refusal("No Alertmanager is configured. Add [[alertmanager]] with its `url` to gpuledger.toml.")
    outcome, now = Outcome(), datetime.now(UTC)
    with workspace.reading(None) as (ledger, _):
        settings = settings_for_hosts(workspace.settings, gpu_hosts)
        notify_left_out(ledger, Scope(is_gpu_only=not settings.slo.all_hosts))
        found = current_alerts(ledger, settings, now)
        deliveries = announce.send(ledger, found, workspace.settings, now, outcome) if send else []
    notes = [
        f"Sent to {each.alertmanager}: {each.firing:,} firing, {each.resolved:,} resolved."
        for each in deliveries
    ]
    names = ("severity", "name", "cluster", "host", "owner", "deadline_at", "summary")
    emit(
        output,
        found.firing,
        headline=f"Alerts firing: {len(found.firing):,}.",
        tables={"": pick(found.firing, *names)},
        csv_columns=names,
        notes=notes + [f"gpuledger: {name}: {error}" for name, error in outcome.failures.items()],
    )
    if outcome.failures:
        raise typer.Exit(1)


@commands.command()
def metrics(
    context: typer.Context,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Replace this file.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serve them, until stopped.")] = None,
    address: Annotated[str, typer.Option(help="Where to listen. There is no login.")] = "127.0.0.1",
    gpu_hosts: GpuOnly = None,
) -> None:
    """gpuledger's own figures for Prometheus: printed, in a file for node_exporter, or served.

    Example: gpuledger metrics --output /var/lib/node_exporter/gpuledger.prom
    """
    from prometheus_client import Metric

    from gpuledger.app.monitoring.own_metrics import own_metrics
    from gpuledger.ingest.io.exporter import Exporter
    from gpuledger.models.ledger.storage import write_file
    from gpuledger.queries.scope import Scope

    workspace = workspace_of(context)
    if port and output:
        raise Refusal("--port serves the figures and --output writes them. Give only one.")

    def compute() -> list[Metric]:
        workspace.reload_settings()
        with workspace.open() as ledger:
            settings = settings_for_hosts(workspace.settings, gpu_hosts)
            if not port:
                notify_left_out(ledger, Scope(is_gpu_only=not settings.slo.all_hosts))
            return own_metrics(ledger, settings, datetime.now(UTC))

    exporter = Exporter(compute)
    text = exporter.text()
    if port:
        _, thread = exporter.serve(address, port)
        notify(f"Serving http://{address}:{port}/metrics")
        thread.join()
    elif output:
        write_file(output, text)
    else:
        sys.stdout.write(text)
