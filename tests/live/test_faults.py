"""Faults that take root to stage. Each mount is private to the test's own namespace."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.faults import assert_one_message, outage

pytestmark = pytest.mark.live
HOSTS = ("sql", "select string_agg(host, ',' order by host) as hosts from outages", "--format", "csv")


class Disk:
    """The ledger, on a small file system in memory."""

    def __init__(self, holder):
        self.holder = holder

    def run(self, *command):
        enter = ["nsenter", f"--target={self.holder.pid}", "--mount", "--wd"]
        return subprocess.run([*enter, *map(str, command)], capture_output=True, text=True, timeout=600)

    def gpuledger(self, *arguments):
        return self.run(sys.executable, "-m", "gpuledger", "--ledger", "disk/ledger", *arguments)

    def remount(self, options):
        self.run("mount", "-o", f"remount,{options}", "disk").check_returncode()

    def leave_free(self, kibibytes):
        self.remount(f"size={int(self.run('du', '-sk', 'disk').stdout.split()[0]) + kibibytes}k")

    def hosts(self):
        return self.gpuledger(*HOSTS).stdout.split()[-1].strip('"')


@contextmanager
def mounted(site):
    script = "mkdir disk && mount -t tmpfs tmpfs disk && cp -a ledger disk/ && echo ready && exec cat"
    command = ["unshare", "--mount", "--propagation", "private", "sh", "-c", script]
    with subprocess.Popen(command, cwd=site.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n", "cannot create the namespace"
        yield Disk(holder)


@pytest.fixture
def disk(site):
    site.land(outage("a"), cluster=None).write("b.csv", "host,start,end\nb,2026-03-02T00:00Z,\n")
    with mounted(site) as ready:
        yield ready


def test_a_disk_that_fills_at_any_stage_loses_nothing(disk, site):
    size = (site.folder / "working.duckdb").stat().st_size // 1024
    for free in (4, size // 16, size // 4, size // 2):
        disk.leave_free(free)
        assert_one_message(disk.gpuledger("ingest", "outages", "b.csv"), "Check free space")
        assert disk.hosts() == "a"
    disk.leave_free(size // 2)
    for command in (["compact"], ["backup", "disk/backup"]):
        assert_one_message(disk.gpuledger(*command), "Check free space")
    assert disk.run("ls", "-A", "disk").stdout == "ledger\n"
    disk.leave_free(size * 4)
    assert disk.gpuledger("ingest", "outages", "b.csv").returncode == 0
    assert disk.hosts() == "a,b"


def test_a_read_only_ledger_answers_and_can_be_backed_up_but_refuses_changes(disk):
    disk.remount("ro")
    for command in (["ingest", "outages", "b.csv"], ["rebuild"], ["compact"]):
        assert_one_message(disk.gpuledger(*command), "Read-only file system")
    for command in (["availability"], ["doctor"], ["backup", "backup"], ["export", "parquet"]):
        result = disk.gpuledger(*command)
        assert result.returncode == 0, result.stderr
    assert disk.hosts() == "a"
