"""`serve` and `report`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from gpuledger.app.cli.context import narrowed, notify, workspace_of
from gpuledger.app.cli.options import Cluster, GpuOnly, Period, Pool, Since, Until, Zone
from gpuledger.models.errors import Refusal

commands = typer.Typer()


@commands.command()
def serve(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="8501 if unset.")] = None,
    address: Annotated[str | None, typer.Option(help="Where to listen; loopback if unset.")] = None,
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="Listen beyond loopback although there is no login.")
    ] = False,
) -> None:
    """Open the app. It changes no data, and shows new data as it arrives.

    Example: gpuledger serve --port 8080
    """
    from gpuledger.app.web import server
    from gpuledger.app.web.settings import ServedSettings
    from gpuledger.queries.ledger import NoLedger

    workspace = workspace_of(context)
    web = workspace.settings.web
    web = web.model_copy(update={"port": port or web.port, "address": address or web.address})
    server.check_exposure(web, allow_anonymous)
    login_secrets = server.oidc_secrets(web)
    server.check_port(web)
    # The pages say how to fill a ledger that does not exist yet.
    with suppress(NoLedger):
        workspace.open().close()
    notify(f"Serving {workspace.folder} at {web.public_url}. Press Ctrl-C to stop.")
    server.run_server(workspace.folder.absolute(), ServedSettings(workspace.watcher, web), login_secrets)


@commands.command()
def report(
    context: typer.Context,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write it; stdout if unset.")
    ] = None,
    period: Period = None,
    cluster: Cluster = None,
    pool: Pool = None,
    since: Since = None,
    until: Until = None,
    tz: Zone = None,
    gpu_hosts: GpuOnly = None,
    kind: Annotated[
        Literal["html", "table", "json", "csv"],
        typer.Option("--format", help="All but html print the headlines and where the GPU-hours went."),
    ] = "html",
) -> None:
    """Where the GPU-hours went: the app's overview as one HTML file, or its figures.

    Example: gpuledger report --period last-month --output reliability.html
    """
    from gpuledger.app.cli.headlines import print_headlines
    from gpuledger.dashboards.kit.view import Snapshot, View
    from gpuledger.dashboards.pages import overview
    from gpuledger.models.ledger.storage import write_file

    if period and (since or until):
        raise Refusal("--period and --from or --to both set the period. Give one or the other.")
    if output and kind != "html":
        raise Refusal(f"--output is for HTML. Redirect the {kind} with > FILE.")
    workspace = workspace_of(context)
    settings = workspace.settings.model_copy(update={"timezone": tz or workspace.settings.timezone})
    with workspace.reading(cluster, pool, since, until, tz) as (ledger, scope):
        hosts = "gpu" if narrowed(ledger, scope, gpu_hosts).is_gpu_only else "all"
        chosen = {"cluster": cluster, "pool": pool, "period": period, "from": since, "to": until}
        parameters = {name: value for name, value in chosen.items() if value} | {"hosts": hosts}
        view = View(Snapshot(ledger), settings, parameters=parameters)
        if kind != "html":
            print_headlines(overview.headlines_of(view), kind)
            return
        document = overview.report(view)
    if output is None:
        sys.stdout.buffer.write(document.encode())
        return
    write_file(output, document)
    notify(f"Wrote {output}.")
