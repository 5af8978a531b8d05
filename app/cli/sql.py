"""`sql`."""

import sys
from typing import Annotated

import typer

from gpuledger.app.cli.context import workspace_of
from gpuledger.app.cli.options import Format
from gpuledger.app.cli.output import render
from gpuledger.models.text.tabular import plain, to_csv, to_json

commands = typer.Typer()


@commands.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(help="One DuckDB SELECT over the views in docs/views.md.")],
    output: Format = "table",
) -> None:
    """Query the ledger. It can neither be changed, nor can other files be read.

    Example: gpuledger sql "select cause, count(*) from jobs group by all"
    """
    from gpuledger.queries.browse.user_sql import run_query

    with workspace_of(context).open() as ledger:
        columns, rows = run_query(ledger, query)
    if output == "json":
        sys.stdout.write(to_json(rows))
    elif output == "csv":
        sys.stdout.write(to_csv(rows, columns))
    else:
        print(
            render(rows, lambda _, value: "NULL" if value is None else str(plain(value)), str) or "No rows."
        )
