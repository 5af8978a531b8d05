import shutil
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.ingest.store import manifest, writer
from gpuledger.ingest.store.manifest import Manifest
from gpuledger.models.ledger.integrity import damage_in
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.queries.ledger import Ledger
from tests.support.faults import damage_column


def execute(folder, sql):
    with writer.writing(folder, print) as connection:
        connection.execute(sql)
    assert folder.current_link.read_bytes() == folder.working_file.read_bytes()


def append(folder):
    execute(folder, "insert into recent select hash(range) from range(100)")


@pytest.fixture
def folder(site):
    folder = LedgerFolder(site.root / 'a "ledger"')
    execute(folder, "create table old as select hash(range) as word from range(500000)")
    execute(folder, "create table recent as select hash(range) as word from range(20000)")
    return folder


def test_small_updates_copy_neither_a_file_nor_its_history(folder, monkeypatch):
    append(folder)
    monkeypatch.delattr(shutil, "copyfile")
    for _ in range(3):
        append(folder)
        copied = sum(length for _, length in Manifest.load(folder).stale_extents)
        assert copied < folder.working_file.stat().st_size / 2


def test_the_snapshot_follows_a_file_that_grows_shrinks_and_is_reordered(folder):
    for turn in range(4):
        execute(folder, f"create or replace table recent as from recent order by hash(word, {turn})")
    execute(folder, "create table large as from old")
    for sql in ("drop table large", "drop table old", "delete from recent", "insert into recent values (1)"):
        execute(folder, sql)
    assert damage_in(folder.current_link) is None


def test_a_snapshot_that_is_open_or_hard_linked_never_changes(folder, site):
    linked, first = site.root / "linked", folder.current_link.read_bytes()
    linked.hardlink_to(folder.current_snapshot())
    append(folder)
    second = folder.current_link.read_bytes()
    with folder.current_link.open("rb") as opened:
        for _ in range(3):
            append(folder)
        assert opened.read() == second
    assert linked.read_bytes() == first


def test_a_write_that_duckdb_did_not_log_still_reaches_the_snapshot(folder, monkeypatch):
    logged = writer._logged_writes
    monkeypatch.setattr(writer, "_logged_writes", lambda *arguments: sorted(logged(*arguments))[:-1])
    append(folder)
    assert Manifest.load(folder) == Manifest(stale_extents=None)


@pytest.mark.parametrize("file", ["working_file", "current_link"])
def test_damage_that_left_no_trace_stays_in_one_copy_and_is_mended_the_next_day(folder, monkeypatch, file):
    damage_column(getattr(folder, file), "word", "main.old")
    Manifest().save(folder)
    with writer.writing(folder, print) as connection:
        connection.execute("delete from recent")
    assert [bool(damage_in(path)) for path in (folder.working_file, folder.current_link)].count(True) == 1

    class Tomorrow:
        now = staticmethod(lambda _: datetime.now(UTC) + timedelta(days=1))

    monkeypatch.setattr(manifest, "datetime", Tomorrow)
    append(folder)
    assert damage_in(folder.current_link) is None


def test_rows_that_are_replaced_again_and_again_do_not_pile_up(folder):
    for _ in range(writer.COMMITS_PER_VACUUM - 2):
        execute(folder, "delete from recent where word % 2 = 0; insert into recent from range(0, 20000, 2)")
    with Ledger(folder.root) as ledger:
        stored = ledger.frame("select estimated_size from duckdb_tables() where table_name = 'recent'").item()
    assert stored < 40000
