"""The command line. Commands import the heavy libraries only when they run."""

import os
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from gpuledger.app.cli.context import Workspace, notify
from gpuledger.models.errors import Refusal

COMMANDS_BY_TASK = {
    "Get started": "demo init serve doctor",
    "Load data": "ingest sync agent probe node-package",
    "Availability and failures": "availability slo downtime report failures drivers warnings",
    "Jobs": "jobs why interruptions",
    "Drains and repairs": "drains remediation advise rma",
    "Keep bad hosts out": "host stragglers risk exclude apply gate backtest",
    "Correct the ledger": "forget record override audit",
    "Monitor and query": "alerts metrics sql export",
    "Maintain the ledger": "settings rebuild compact backup restore",
}


class _GroupedByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in COMMANDS_BY_TASK.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(formatter.width - width - 4))
                for name in names.split()
                if (command := self.commands.get(name))
            ]
            with formatter.section(task):
                formatter.write_dl(rows)


cli = typer.Typer(
    cls=_GroupedByTask,
    help="Reliability analytics for GPU fleets. Start with: gpuledger demo && gpuledger serve",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in iter_modules(__path__):
    if _commands := getattr(import_module(f"{__name__}.{_module.name}"), "commands", None):
        cli.add_typer(_commands)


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
            help="Settings; else the ledger's. A write makes them its own.",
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
