import shutil

import pytest

from gpuledger.app.pipeline.backup import back_up, export, restore
from gpuledger.ingest.node.outputs import SampleFile
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder, write_file
from tests.support import Site
from tests.support.faults import assert_one_message, outage

OWN = [
    "ledger/current",
    "ledger/current.next",
    "ledger/working.duckdb",
    "ledger/working.duckdb.wal",
    "ledger/writer.lock",
    "ledger/exclusions.jsonl",
    "ledger/.gpuledger-manifest",
    "ledger/.gpuledger-scratch/new",
    "ledger/snapshots/0000000001.duckdb",
    "ledger/snapshots/0000000009.duckdb",
    "ledger/../ledger/current",
    "link-to-folder/current",
    "link-to-snapshots/partial",
    "link-to-link",
    "link-to-missing-log",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("original")).land(outage("a"))
    site.write("ledger/gpuledger.toml", 'timezone = "UTC"\n')
    back_up(site.folder, site.root / "backup")
    for name, target in {
        "link-to-folder": "ledger",
        "link-to-snapshots": "ledger/snapshots",
        "link-to-current": "ledger/current",
        "link-to-link": "link-to-current",
        "link-to-missing-log": "ledger/working.duckdb.wal",
        "loop": "loop",
    }.items():
        (site.root / name).symlink_to(target)
    return site


@pytest.fixture
def kept(original, site):
    """A ledger that the test must leave as it was."""

    def content():
        return {path: path.is_file() and path.read_bytes() for path in site.folder.rglob("*")}

    shutil.copytree(original.root, site.root, symlinks=True, dirs_exist_ok=True)
    before = content()
    yield site
    assert content() == before


@pytest.mark.parametrize("name", OWN)
def test_no_output_lands_on_a_ledgers_own_files(kept, name):
    for write in (
        lambda path: write_file(path, "text"),
        lambda path: SampleFile(path, has_xids=False),
        lambda path: back_up(kept.folder, path, replace=True),
        lambda path: export(kept.folder, path, [], replace=True),
        lambda path: restore(kept.root / "backup", path, print, replace=True),
    ):
        with pytest.raises(Refusal, match="ledger's own files"):
            write(kept.root / name)


@pytest.mark.parametrize("name", ["backup", "hard-link", "ledger/gpuledger.toml", "loop"])
def test_text_never_lands_on_a_database_or_the_settings(kept, name):
    (kept.root / "hard-link").hardlink_to(LedgerFolder(kept.folder).current_snapshot())
    with pytest.raises(Refusal, match="Choose another"):
        write_file(kept.root / name, "text")
    with pytest.raises(Refusal, match="Choose another"):
        SampleFile(kept.root / name, has_xids=False)


@pytest.mark.parametrize(
    "command",
    ["report --output ledger/current", "metrics --output link-to-link", "--config ledger/current.next init"],
)
def test_commands_refuse_with_one_message(kept, command):
    assert_one_message(kept.run(*command.split()), "ledger's own files")


def test_other_names_in_a_ledger_and_its_names_elsewhere_are_free(site):
    site.land(outage("a"))
    for name in ("ledger/report.html", "ledger/reports/current", "app/current/x", "app/snapshots/x"):
        write_file(path := site.write(name, "old"), "new")
        assert path.read_text() == "new"
