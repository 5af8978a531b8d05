import os
import random
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from gpuledger.app.pipeline.backup import back_up, restore
from gpuledger.app.pipeline.update import updating
from gpuledger.ingest.store import snapshots
from gpuledger.ingest.store.manifest import Manifest
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.ledger.tables.common import EVENTS
from gpuledger.queries.browse.user_sql import running_query
from tests.support import Site, at
from tests.support.faults import assert_one_message, damage_column, hosts_of, outage
from tests.tools.kills import kill_at_random

pytestmark = pytest.mark.slow

# Long enough for a block of its own, which only a query for it reads.
MARK = random.Random(0).randbytes(900_000).hex()
SPOILERS = {
    "one block": lambda path: damage_column(path, "details", "landed.events", "main.events"),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 3),
    "emptied": lambda path: os.truncate(path, 0),
    "lost": lambda path: path.unlink(),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    event = {
        "host": "a",
        "origin": "kernel",
        "kind": "other",
        "occurred_at": at(),
        "details": f'{{"x": "{MARK}"}}',
    }
    return Site(tmp_path_factory.mktemp("original")).land(outage("a"), (EVENTS, event)).land(outage("b"))


@pytest.fixture
def folder(original, site):
    shutil.copytree(original.folder, site.folder, symlinks=True)
    return LedgerFolder(site.folder)


def outages(site, host):
    return site.write(f"{host}.csv", f"host,start,end\n{host},2026-03-02T00:00Z,2026-03-02T01:00Z\n")


def test_kills_at_random_points_lose_nothing_and_show_no_part_of_a_batch(tmp_path):
    assert kill_at_random(tmp_path, kills=6, seed=1).total() == 6


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_damaged_working_file_is_mended_from_the_snapshot(site, folder, spoil):
    SPOILERS[spoil](folder.working_file)
    assert hosts_of(site.land(outage("c"))) == ["a", "b", "c"]
    assert MARK in site.tuples("select details from landed.events")[0][0]


@pytest.mark.parametrize("spoil", SPOILERS)
def test_a_damaged_snapshot_gets_one_message_and_a_rebuild_mends_it(site, folder, spoil):
    SPOILERS[spoil](folder.current_snapshot())
    with pytest.raises(Refusal, match="Run `gpuledger rebuild`"):
        site.rows("from landed.events")
    with pytest.raises(Refusal, match="Run `gpuledger rebuild`"):
        back_up(site.folder, site.root / "backup")
    assert not (site.root / "backup").exists()
    assert hosts_of(site.land()) == ["a", "b"]


def test_damage_found_in_the_middle_of_a_query_gets_one_message(site, folder):
    SPOILERS["one block"](folder.current_snapshot())
    # A failing disk leaves no trace in the file's times.
    Manifest().save(folder)
    assert hosts_of(site) == ["a", "b"]
    assert_one_message(site.run("sql", "from events"), "Run `gpuledger rebuild`")
    assert site.run("rebuild").returncode == 0
    assert MARK in site.tuples("select details from events")[0][0]


def test_with_both_files_damaged_nothing_is_published_until_an_older_one_is_restored(site, folder):
    older, current = folder.numbered_snapshots()
    SPOILERS["one block"](current)
    SPOILERS["emptied"](folder.working_file)
    with pytest.raises(Refusal, match="gpuledger restore --replace"):
        site.land(outage("c"))
    assert folder.numbered_snapshots() == [older, current]
    restore(older, site.folder, print, replace=True)
    assert hosts_of(site) == ["a"]


def test_a_stale_working_file_or_a_lost_link_loses_nothing(site, folder):
    shutil.copyfile(folder.numbered_snapshots()[0], folder.working_file)
    folder.current_link.unlink()
    with pytest.raises(Refusal, match="gpuledger rebuild"):
        site.open()
    assert hosts_of(site.land()) == ["a", "b"]


def test_a_working_file_that_another_program_has_open_is_left_alone(site, folder):
    with duckdb.connect(folder.working_file):
        assert_one_message(site.run("rebuild"), "Close the program")


def test_a_ledger_from_a_newer_version_is_neither_read_nor_changed(site, folder):
    with duckdb.connect(folder.working_file) as connection:
        connection.execute("update landed.meta set value = '99' where name = 'format_version'")
    snapshots.publish(folder)
    before = folder.current_snapshot()
    for command in (["availability"], ["rebuild"], ["backup", "copy"]):
        assert_one_message(site.run(*command), "Upgrade gpuledger")
    assert folder.current_snapshot() == before


def test_a_file_size_limit_loses_nothing_and_says_what_to_do(site, folder):
    command = [
        sys.executable,
        "-m",
        "gpuledger",
        "--ledger",
        site.folder,
        "ingest",
        "outages",
        outages(site, "c"),
    ]
    limit = (folder.working_file.stat().st_size // 2,) * 2
    result = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
        text=True,
    )
    assert_one_message(result, "Check free space")
    assert hosts_of(site) == ["a", "b"]
    site.ingest("outages", outages(site, "c"))
    assert hosts_of(site) == ["a", "b", "c"]


def test_writers_at_once_take_turns_while_a_reader_sees_only_whole_snapshots(site, folder):
    seen = set()
    with ThreadPoolExecutor() as pool:
        with updating(site.folder, site.settings):
            runs = [pool.submit(site.run, "ingest", "outages", outages(site, host)) for host in "cd"]
        while not all(run.done() for run in runs):
            seen |= set(
                site.tuples("select (select count(*) from landed.node_records), count(*) from outages")
            )
    assert [run.result().returncode for run in runs] == [0, 0]
    assert hosts_of(site) == ["a", "b", "c", "d"]
    assert {(2, 2), (3, 3)} <= seen <= {(2, 2), (3, 3), (4, 4)}


def test_a_reader_follows_the_link_when_its_snapshot_is_retired_under_it(site, folder, monkeypatch):
    resolve, stale = LedgerFolder.current_snapshot, [folder.snapshots / "0000000000.duckdb"]
    monkeypatch.setattr(
        LedgerFolder, "current_snapshot", lambda self: stale.pop() if stale else resolve(self)
    )
    assert hosts_of(site) == ["a", "b"]


def test_sql_can_neither_write_nor_read_other_files(site, folder):
    secret, new = site.write("secret.csv", "word\nhunter2\n"), site.root / "new"
    older, current = folder.numbered_snapshots()
    content = current.read_bytes()
    attempts = [
        *(
            f"from {function}('{secret}')"
            for function in ("read_csv", "read_text", "read_blob", "sniff_csv", "glob")
        ),
        f"from '{secret}'",
        f"from query('from read_text(''{secret}'')')",
        f"from read_duckdb('{older}', table_name = 'outages')",
        "select getenv('HOME')",
        f"attach '{older}'",
        f"copy outages to '{new}'",
        f"explain analyze copy outages to '{new}'",
        f"export database '{new}'",
        f"select 1; copy outages to '{new}'",
        f"from enable_logging(storage = 'file', storage_path = '{new}')",
        f"from enable_profiling(format = 'json', save_location = '{new}.json')",
        "delete from outages",
        "explain analyze delete from outages",
        "explain analyze set enable_external_access = true",
        "set enable_external_access = true",
        "create table extra as select 1",
    ]
    answered = []
    for attempt in attempts:
        with site.open() as ledger:
            try:
                with running_query(ledger, attempt) as (_, batches):
                    list(batches)
                answered.append(attempt)
            except Refusal as refusal:
                assert "hunter2" not in str(refusal)
    assert answered == []
    assert sorted(path.name for path in site.root.iterdir()) == ["ledger", "secret.csv"]
    assert current.read_bytes() == content
