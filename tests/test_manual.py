import re
import shlex
from pathlib import Path

import pytest
import typer

from gpuledger.app.cli import cli
from tests.support import FIXTURES, Site
from tests.tools import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
VIEWS = (ROOT / "docs/views.md").read_text()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("lab"))
    site.ingest("sacct", FIXTURES / "slurm/sacct_parsable2_D.txt")
    site.ingest("slurm-events", FIXTURES / "slurm/event_full_parsable2.txt")
    return site


def test_the_command_reference_is_what_make_docs_writes():
    assert (ROOT / "docs/cli.md").read_text() == reference.render()


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@each_page
def test_commands_use_names_and_options_that_exist(page):
    root = typer.main.get_command(cli)
    wrong = []
    for line in re.findall(
        r"(?:^ {4}|^|`|Example: )gpuledger ([a-z][^`\n|&>]*)", page.read_text(), re.MULTILINE
    ):
        name, *words = shlex.split(re.sub(r"\"[^\"]*\"?|'[^']*'?", "", line), comments=True)
        if name in root.commands:
            command = root.commands[name]
            command = getattr(command, "commands", {}).get(words[0] if words else None, command)
            known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)} | {
                "--help"
            }
            wrong += [
                f"{name} {word}"
                for word in words
                if word.startswith("--") and word.split("=")[0] not in known
            ]
        elif f"`gpuledger {name}" in page.read_text():
            wrong.append(name)
    assert wrong == []


def test_the_documented_views_have_their_columns(lab):
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| (`.*) \|$", VIEWS, re.MULTILINE)
    assert {"hosts", "events", "incidents", "jobs", "outages", "drains"} <= {view for view, _ in rows}
    with lab.open() as ledger:
        for view, columns in rows:
            assert {"cluster", *re.findall(r"`(\w+)`", columns)} <= set(
                ledger.frame(f"from {view} limit 0").columns
            )


def test_the_python_example_runs_and_the_documented_names_import(lab, monkeypatch, capsys):
    monkeypatch.chdir(lab.root)
    for module, name in re.findall(r"^\| `(gpuledger[\w.]+)\.(\w+)`", VIEWS, re.MULTILINE):
        exec(f"from {module} import {name}")
    exec(re.search(r"```python\n(.*?)```", VIEWS, re.DOTALL)[1])
    assert 0 < float(capsys.readouterr().out.split()[0]) < 1
