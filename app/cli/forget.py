"""`forget`."""

from typing import Annotated

import typer

from gpuledger.app.cli.context import notify, workspace_of
from gpuledger.app.cli.options import Format
from gpuledger.app.cli.output import emit, pick

commands = typer.Typer()


@commands.command()
def forget(
    context: typer.Context,
    sources: Annotated[
        list[str], typer.Argument(help="Files, folders, stdin, or sources as `doctor` names them.")
    ],
    cluster: Annotated[str | None, typer.Option(help="Only the loads that were given this cluster.")] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the audit trail.")] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Do it. Without this, only show it.")] = False,
    output: Format = "table",
) -> None:
    """Take back every load of a file or source. Rows that another load also gave stay.

    Example: gpuledger forget test-rack.log --note "Not our fleet" --confirm
    """
    from gpuledger.app.pipeline.forget import find_loads, forget, losses
    from gpuledger.models.text.tabular import counted

    workspace = workspace_of(context)
    if confirm:
        workspace.require_ledger()
        loads, lost = forget(workspace.folder, workspace.settings, sources, cluster, note, notify)
    else:
        with workspace.open() as ledger, ledger.cursor() as cursor:
            loads = find_loads(cursor, sources, cluster, workspace.settings)
            lost = losses(cursor, loads)
    listed = pick(loads, "source", "kind", "cluster", "options", "loaded_at")
    tables = {"Loads": listed, "Rows": pick(lost, "table", "rows_going", "rows_staying")}
    emit(output, {"is_done": confirm, "loads": listed, "rows": lost}, tables=tables)
    what = f"{counted(len(loads), 'load')} and {counted(sum(each.rows_going for each in lost), 'row')}"
    notify(
        f"Forgot {what}. To undo it, load the same input again."
        if confirm
        else f"This would forget {what}. Nothing was changed; add --confirm to do it."
    )
