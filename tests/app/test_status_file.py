"""The status file of a real ledger: when it is written, and that its check agrees with `gate`."""

import os
import stat
import subprocess

import duckdb
import pytest
from typer.testing import CliRunner

from gpuledger.app.cli import cli
from gpuledger.app.pipeline.backup import back_up, restore
from gpuledger.ingest.store import snapshots
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.settings import load_settings
from tests.support import Site
from tests.support.status_file import CHECK
from tests.support.troubles import ago, event, fleet, lost_gpu, numbered, outage, watched

pytestmark = pytest.mark.slow

SETTINGS = f"""timezone = "UTC"
[aliases]
ib-one = "gpu01"
[[exclusion.pin]]
hosts = "gpu03"
reason = "Asked for by carol"
until = {ago(days=-5):%F}
[[exclusion.pin]]
hosts = "gpu04"
action = "keep"
reason = "Burn-in"
"""


def load(site):
    """gpu01 and gpu04 are unfit, gpu02 an offender, gpu03 pinned, gpu05 repaired; `west` is stale."""
    site.settings = load_settings(site.write("ledger/gpuledger.toml", SETTINGS))
    site.land(*fleet(["old01", "gpu07"]), *watched(ago(days=9), ago(days=3), "jobs"), cluster="west")
    return site.land(
        *fleet([*numbered(7), "Big.example.com"]),
        *watched(ago(days=30), ago(), "jobs", "state"),
        *(event(host, ago(hours=2)) for host in ("gpu01", "gpu04")),
        outage("gpu01", ago(hours=1), None, "GPU lost under carol's job"),
        *lost_gpu("gpu02", ago(days=3), ago(days=2), ago(days=1)),
        *lost_gpu("gpu05", ago(days=2)),
    )


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return load(Site(tmp_path_factory.mktemp("site")))


def status_file(site):
    return LedgerFolder(site.folder).status_file


def check(site, *arguments):
    return subprocess.run([CHECK, "--status", status_file(site), *arguments], capture_output=True).returncode


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        *((host, 3) for host in (*numbered(4), "GPU01.lab.example", "gpu[04-06]", "gpu01 old01 nobody")),
        *((host, 0) for host in ("gpu[05-06]", "big", "BIG.example.com", "gpu07 --cluster lab")),
        *((host, 1) for host in ("old01", "nobody", "big.example.org", "gpu07 gpu01", "gpu[01")),
        ("gpu05 nobody --allow-unknown", 0),
        ("old01 --allow-unknown", 1),
        ("nobody --allow-unknown --cluster lab", 0),
        ("nobody --allow-unknown --cluster west", 1),
        ("gpu05 --cluster north", 1),
    ],
)
def test_the_check_and_the_gate_agree(loaded, arguments, expected):
    gate = CliRunner().invoke(cli, ["--ledger", str(loaded.folder), "gate", *arguments.split()])
    assert isinstance(gate.exception, Refusal | SystemExit | None), gate.exc_info
    assert (check(loaded, *arguments.split()), gate.exit_code) == (expected, expected)


def test_an_alias_means_its_host(loaded):
    assert check(loaded, "IB-one") == 3


def test_the_file_names_nobody(loaded):
    assert "carol" in str(loaded.rows("select reason from host_health"))
    assert "carol" not in status_file(loaded).read_text()


def test_anyone_may_read_it_whatever_the_umask(site):
    usual = os.umask(0o077)
    try:
        site.land(*fleet(["gpu01"]))
    finally:
        os.umask(usual)
    path = status_file(site)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o755, 0o644]


def test_each_way_of_publishing_writes_it(site):
    back_up(load(site).folder, site.root / "backup")
    for command in ("rebuild", "compact", "restore --replace backup"):
        status_file(site).write_text("old")
        assert site.run(*command.split()).returncode == 0
        assert (check(site, "gpu01"), check(site, "gpu05")) == (3, 0), command


def test_a_sync_with_nothing_new_puts_a_deleted_file_back(site):
    site.write("hosts.csv", "host,gpus\ngpu01,8\n")
    site.write("gpuledger.toml", 'timezone = "UTC"\n[[files]]\npaths = "hosts.csv"\n')
    site.run("sync")
    snapshot = LedgerFolder(site.folder).current_snapshot()
    status_file(site).unlink()
    site.run("sync")
    assert (LedgerFolder(site.folder).current_snapshot(), status_file(site).exists()) == (snapshot, True)


def test_a_new_pin_reaches_it_with_a_sync_that_finds_nothing_new(site):
    site.write("hosts.csv", "host,gpus\ngpu03,8\n")
    for settings, expected in (('timezone = "UTC"\n', 1), (SETTINGS, 3)):
        site.write("gpuledger.toml", f'{settings}[[files]]\npaths = "hosts.csv"\n')
        assert (site.run("sync").returncode, check(site, "gpu03")) == (0, expected)


def test_a_backup_from_before_health_leaves_the_gate_shut(site):
    back_up(load(site).folder, backup := site.root / "backup.duckdb")
    with duckdb.connect(backup) as connection:
        connection.execute("drop view health; drop table host_health")
    restore(backup, site.folder, print, replace=True)
    assert check(site, "gpu05") == 1


def test_no_snapshot_is_published_ahead_of_the_file(site, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    snapshot = LedgerFolder(load(site).folder).current_snapshot()
    with monkeypatch.context() as patched, pytest.raises(Refusal, match="No space"):
        patched.setattr(snapshots, "write_status_file", fail)
        site.land(event("gpu06", ago(minutes=1)))
    assert LedgerFolder(site.folder).current_snapshot() == snapshot
    site.land()
    assert check(site, "gpu06") == 3
