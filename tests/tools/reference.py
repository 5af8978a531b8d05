"""Prints docs/cli.md from the commands' own help. `make docs` saves it."""

import typer

from gpuledger.app.cli import cli


def render():
    root = typer.main.get_command(cli)
    top = root.context_class(root, info_name="gpuledger", terminal_width=110, max_content_width=110)
    parts = [
        "# Commands",
        "Data goes to stdout and notices to stderr. A refusal is one message and a non-zero exit status.\n"
        "`make docs` generates this page.",
        f"```\n{root.get_help(top)}\n```",
    ]
    for name in sorted(root.commands):
        command = root.get_command(top, name)
        parts += [f"## {name}", f"```\n{command.get_help(command.context_class(command, top, name))}\n```"]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(render(), end="")
