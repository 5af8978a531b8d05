import duckdb
import polars as pl
import pytest

from gpuledger.app.pipeline.backup import back_up, export, restore
from gpuledger.app.pipeline.update import updating
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from tests.support import Site
from tests.support.faults import damage_column, hosts_of, outage


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("it's original")).land(outage("first-host"))
    site.write("ledger/exclusions.jsonl", '{"user": "ü"}\n')
    with updating(site.folder, site.settings):
        result = site.run("backup", "backup.duckdb")
    assert result.returncode == 0, result.stderr
    site.backup = site.root / "backup.duckdb"
    return site


def test_a_backup_taken_beside_a_writer_restores_to_a_working_ledger_with_its_audit_trail(original, site):
    assert site.run("restore", original.backup).returncode == 0
    assert site.rows("from outages") == original.rows("from outages")
    assert (site.folder / "exclusions.jsonl").read_text() == '{"user": "ü"}\n'
    assert hosts_of(site.land(outage("second-host"))) == ["first-host", "second-host"]


def test_restore_replaces_data_only_when_asked_and_never_an_audit_trail(original, site):
    trail = site.land(outage("mine")).write("ledger/exclusions.jsonl", "mine\n")
    with pytest.raises(Refusal, match="--replace"):
        restore(original.backup, site.folder, print)
    assert hosts_of(site) == ["mine"]
    restore(original.backup, site.folder, print, replace=True)
    assert (hosts_of(site), trail.read_text()) == (["first-host"], "mine\n")


def test_restore_checks_the_backup_before_it_touches_anything(original, site, monkeypatch):
    content = original.backup.read_bytes()
    damage_column(site.write("damaged", content), "host", "landed.node_records")
    duckdb.connect(site.root / "other.duckdb").close()
    wrong = {
        site.root / "damaged": "is damaged",
        site.write("cut", content[: len(content) // 2]): "is damaged",
        site.write("text.csv", "host\n"): "not a backup",
        site.root / "other.duckdb": "not a ledger",
        site.root / "absent": "Cannot open",
        site.root: "Cannot open",
    }
    for path, says in wrong.items():
        with pytest.raises(Refusal, match=says):
            restore(path, site.folder, print, replace=True)
    monkeypatch.setattr(schema, "FORMAT_VERSION", 0)
    with pytest.raises(Refusal, match="Upgrade gpuledger"):
        restore(original.backup, site.folder, print)
    assert not site.folder.exists()


def test_backup_overwrites_a_file_only_when_asked_and_never_the_ledgers_own(original, site):
    target = site.write("taken", "precious")
    with pytest.raises(Refusal, match="exists already"):
        back_up(original.folder, target)
    with pytest.raises(Refusal, match="own file"):
        back_up(original.folder, original.folder / "working.duckdb", replace=True)
    back_up(original.folder, target, replace=True)
    assert [path.name for path in site.root.iterdir()] == ["taken"]
    assert b"DUCK" in target.read_bytes()[:16]


def test_export_writes_each_view_with_its_types(original, site):
    result = original.run("export", site.root / "out")
    assert result.returncode == 0, result.stderr
    with original.open() as ledger:
        for view in ("hosts", "events", "incidents", "jobs", "outages", "drains", "host_time"):
            written = pl.read_parquet(site.root / "out" / f"{view}.parquet")
            assert written.equals(ledger.frame(f"from {view}")), view
    with pytest.raises(Refusal, match="exists already"):
        export(original.folder, site.root / "out", ["outages"])
    with pytest.raises(Refusal, match="no view"):
        export(original.folder, site.root / "out", ["../outages"])
    assert export(original.folder, site.root / "out", ["outages"], replace=True) == {"outages": 1}
