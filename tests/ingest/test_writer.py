import shutil

import duckdb
import pytest

from gpuledger.app.pipeline.update import updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.store import snapshots, writer
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.ledger.tables.bookkeeping import REJECTS
from gpuledger.models.ledger.tables.common import NODE_RECORDS
from tests.support import Site, at

pytestmark = pytest.mark.slow


def down(host, start=0, end=None):
    times = {"started_at": at(hours=start), "ended_at": end and at(hours=end)}
    return NODE_RECORDS, {"host": host, "origin": "list", "state": "down", **times}


def landed(site):
    return site.tuples("select host, ended_at from landed.node_records order by all")


def test_later_news_updates_a_record_and_older_news_never_undoes_it(site):
    site.land(down("a")).land(down("a", end=2)).land(down("a"), down("a"))
    assert landed(site) == [("a", at(hours=2))]


def test_an_open_reader_neither_blocks_a_writer_nor_sees_its_batch(site):
    site.land(down("a"))
    with site.open() as reader:
        site.land(down("b")).land(down("c")).land(down("d"))
        assert reader.rows("select host from landed.node_records") == [{"host": "a"}]
    assert len(landed(site)) == 4
    assert len(list((site.folder / "snapshots").iterdir())) == 2


def test_an_error_leaves_the_ledger_as_it_was(site):
    site.land(down("a"))
    with pytest.raises(Refusal), updating(site.folder, site.settings) as batch:
        with batch.source("test", "good", ReadOptions()) as landing:
            landing.add(NODE_RECORDS, [down("b")[1]])
            landing.set_cursor("place", "1")
        batch.merge()
        raise Refusal("bad file")
    site.land()
    assert landed(site) == [("a", None)]
    assert site.rows("from landed.meta where name like 'cursor%'") == []


def test_a_failed_source_loses_its_rows_and_cursor_while_others_land(site):
    with updating(site.folder, site.settings) as batch:
        with pytest.raises(Refusal), batch.source("test", "bad", ReadOptions()) as landing:
            landing.add(NODE_RECORDS, [down("a")[1]])
            landing.set_cursor("place", "1")
            raise Refusal("cut short")
        with batch.source("test", "good", ReadOptions()) as landing:
            assert landing.cursor("place") is None
            landing.add(NODE_RECORDS, [down("b")[1]])
    assert landed(site) == [("b", None)]


def test_a_second_writer_is_refused_while_the_first_holds_the_lock(site, monkeypatch):
    monkeypatch.setattr(writer, "LOCK_WAIT_SECONDS", 0.01)
    with updating(site.folder, site.settings), pytest.raises(Refusal, match="Another gpuledger"):
        site.land(down("a"))


def test_an_older_ledger_is_migrated_and_a_newer_one_refused(site, monkeypatch):
    site.land(down("a"))
    with monkeypatch.context() as future:
        future.setattr(
            schema,
            "MIGRATIONS",
            {schema.FORMAT_VERSION: lambda db: db.execute("update landed.node_records set host = 'z'")},
        )
        future.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
        assert landed(site.land()) == [("z", None)]
    for action in (site.open, site.land):
        with pytest.raises(Refusal, match="Upgrade gpuledger"):
            action()


def test_a_lost_working_file_is_restored_from_the_snapshot(site):
    site.land(down("a"))
    (site.folder / "working.duckdb").unlink()
    assert len(landed(site.land(down("b")))) == 2


def test_a_folder_copied_without_its_links_still_works(site, tmp_path):
    site.land(down("a"))
    copy = Site(tmp_path / "it's a copy")
    shutil.copytree(site.folder, copy.folder)
    assert len(landed(copy)) == 1
    assert len(landed(copy.land(down("b")))) == 2


def leave_unchanged(site):
    with writer.writing(LedgerFolder(site.folder), print) as connection:
        connection.execute("delete from landed.node_records")
        raise writer.Unchanged


def test_a_writer_with_nothing_new_writes_nothing(site):
    folder = LedgerFolder(site.land(down("a")).folder)
    before = folder.numbered_snapshots(), folder.working_file.read_bytes()
    leave_unchanged(site)
    assert (folder.numbered_snapshots(), folder.working_file.read_bytes()) == before


def test_a_writer_with_nothing_new_publishes_what_the_last_one_only_committed(site, monkeypatch):
    site.land(down("a"))
    with monkeypatch.context() as killed:
        killed.setattr(snapshots, "publish", lambda *_: None)
        site.land(down("b"))
    leave_unchanged(site)
    assert len(landed(site)) == 2


def test_a_column_that_a_ledger_lacks_is_added_in_its_place_and_the_rows_stay():
    with duckdb.connect() as connection:
        schema.bring_up_to_date(connection)
        connection.execute(
            "alter table landed.rejects drop reason; insert into landed.rejects (text) values ('x')"
        )
        schema.bring_up_to_date(connection)
        rows = connection.sql("from landed.rejects")
        assert rows.columns == [*REJECTS.columns, "load_id"]
        assert rows.select("reason, text").fetchall() == [(None, "x")]
