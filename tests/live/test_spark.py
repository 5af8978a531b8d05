"""A real Spark cluster of two executors, in a network namespace that has only loopback."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import Site
from tests.support.faults import assert_one_message
from tests.support.fleet import differences, write_fleet

pytestmark = pytest.mark.live
ISOLATED = [
    "unshare",
    "--net",
    "--uts",
    "sh",
    "-c",
    'ip link set lo up && hostname localhost && exec "$@"',
    "-",
]
CLUSTER = "local-cluster[2,1,1024]"


def start(site, *arguments, master=CLUSTER):
    command = [sys.executable, "-m", "gpuledger", "--ledger", site.folder, *arguments]
    return subprocess.Popen(
        [*ISOLATED, *map(str, command), "--engine", "spark", "--master", master],
        cwd=site.root,
        env={
            **os.environ,
            "TZ": "UTC",
            "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
            "SPARK_LOCAL_IP": "127.0.0.1",
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=900)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def has_open(pid, name):
    with suppress(OSError):
        return any(link.resolve().name == name for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


def executor_deriving(driver):
    """One of this driver's own executors, at a moment when a worker of it is in the middle of a cluster."""
    while driver.poll() is None:
        for pid in descendants(driver.pid):
            with suppress(OSError):
                is_executor = b"CoarseGrainedExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes()
                if is_executor and any(has_open(each, "derived.duckdb") for each in descendants(pid)):
                    return pid
        time.sleep(0.05)
    raise AssertionError(f"no executor was seen deriving: {finish(driver).stderr}")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Both ledgers get three clusters in one process. The input that is left is for Spark to read."""
    root = tmp_path_factory.mktemp("fleet")
    alone, spark = Site(root / "alone"), Site(root / "spark")
    *named, (rest, _) = write_fleet(root / "files")
    for name in ("syslog", "syslog.1", "sacct.txt"):
        (root / "files/South" / name).rename(rest / name)
    sacct = rest / "sacct.txt"
    sacct.write_text(sacct.read_text().replace("|demo|", "|South|"))
    for folder, cluster in named:
        assert alone.run("ingest", "auto", folder, "--cluster", cluster).returncode == 0
    assert alone.run("backup", root / "backup").returncode == 0
    assert spark.run("restore", root / "backup").returncode == 0
    return alone, spark, rest


def test_spark_gives_the_same_ledger_as_one_process_also_when_an_executor_is_killed(fleet):
    alone, spark, rest = fleet
    expected = alone.run("ingest", "auto", rest)
    found = finish(start(spark, "ingest", "auto", rest))
    assert (found.returncode, expected.returncode) == (0, 0), found.stderr
    assert found.stderr.endswith(expected.stderr)
    assert differences(alone.folder, spark.folder) == {}

    before = (spark.folder / "current").resolve()
    driver = start(spark, "rebuild")
    executor = executor_deriving(driver)
    for pid in [executor, *descendants(executor)]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    rebuilt = finish(driver)
    assert rebuilt.returncode == 0, rebuilt.stderr
    assert (spark.folder / "current").resolve() != before
    assert differences(alone.folder, spark.folder) == {}


@pytest.mark.parametrize(("master", "says"), [("local[1]", "no column for"), ("nonsense", "Check --master")])
def test_a_wrong_file_or_master_gets_one_message_and_no_ledger(site, master, says):
    result = finish(start(site, "ingest", "outages", site.write("wrong.csv", "a,b\n1,2\n"), master=master))
    # Spark's launcher has its own say first.
    result.stderr = result.stderr[result.stderr.index("gpuledger: ") :]
    assert_one_message(result, says)
    assert not (site.folder / "current").exists()
