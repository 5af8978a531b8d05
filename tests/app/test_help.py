import typer

from gpuledger.app.cli import COMMANDS_BY_TASK, cli


def test_every_command_is_in_one_group_of_the_help():
    commands = typer.main.get_command(cli).commands
    grouped = [name for names in COMMANDS_BY_TASK.values() for name in names.split()]
    assert sorted(name for name in grouped if name in commands) == sorted(commands)


def test_the_help_lists_commands_under_their_task(site):
    sections = site.run("--help").stdout.split("\n\n")
    jobs = next(section for section in sections if section.startswith("Jobs:"))
    assert [line.split()[0] for line in jobs.splitlines()[1:]] == ["jobs", "why", "interruptions"]
