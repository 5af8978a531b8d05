"""The command line. Commands import the heavy libraries only when they run."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from gpuledger.app.cli.context import Workspace, notify
from gpuledger.models.errors import Refusal

# Each has a `commands` Typer. The order is that of the help.
COMMAND_MODULES = (
    "ingest",
    "availability",
    "jobs",
    "drains",
    "failures",
    "rma",
    "risk",
    "exclude",
    "apply",
    "gate",
    "advise",
    "alerts",
    "sql",
    "sync",
    "doctor",
    "maintenance",
    "demo",
    "serve",
    "agent",
)  # fmt: skip

cli = typer.Typer(
    help="Reliability analytics for GPU fleets. Start with: gpuledger demo && gpuledger serve",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _name in COMMAND_MODULES:
    cli.add_typer(import_module(f"{__name__}.{_name}").commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gpuledger {version('gpuledger')}")
        raise typer.Exit


@cli.callback()
def _root(
    context: typer.Context,
    ledger: Annotated[
        Path | None,
        typer.Option(envvar="GPULEDGER_DIR", metavar="DIR", help="The ledger folder; ./ledger if unset."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="GPULEDGER_CONFIG",
            metavar="FILE",
            help="Settings; else gpuledger.toml in the ledger or here.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = Workspace(ledger, config)


def main() -> None:
    try:
        cli(prog_name="gpuledger")
    except Refusal as refusal:
        notify(f"gpuledger: {refusal}")
        sys.exit(1)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
