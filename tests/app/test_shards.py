"""What runs inside Spark's tasks, run here in this process. tests/live/test_spark.py has a real cluster."""

import sys
from functools import partial

import pytest

from gpuledger.app.pipeline.auto import land_folder
from gpuledger.app.pipeline.update import updating
from gpuledger.app.spark import connected, derive_in_tasks, land_in_tasks
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from tests.support import Site
from tests.support.faults import assert_one_message
from tests.support.fleet import InProcess, differences, write_fleet

pytestmark = pytest.mark.slow


def test_tasks_give_the_same_ledger_as_one_process(tmp_path):
    inputs = write_fleet(tmp_path / "fleet")
    alone, sharded = Site(tmp_path / "alone"), Site(tmp_path / "sharded")
    spark = InProcess(sharded.folder)
    with (
        updating(alone.folder, alone.settings) as one,
        updating(sharded.folder, sharded.settings, derive_with=partial(derive_in_tasks, spark)) as many,
    ):
        for folder, cluster in inputs:
            options = ReadOptions(cluster=cluster, timezone="UTC")
            expected = land_folder(one, [str(folder)], options)
            found = land_in_tasks(spark, many, "auto", [str(folder)], options)
            assert (found.skipped, found.failures) == (expected.skipped, {})
            assert [(each.source, each.rows_kept) for each in found.landings] == [
                (each.source, each.rows_kept) for each in expected.landings
            ]
    assert differences(alone.folder, sharded.folder) == {}
    for table in ("jobs", "incidents", "outages", "failures", "drains"):
        assert sharded.tuples(f"select count(distinct cluster) from {table}") == [(3,)], table
    assert {("north",), (None,)} <= set(sharded.tuples("select cluster from job_errors"))
    assert sharded.tuples("select job_id from jobs where saved_at is not null") == [("9999999",)]


def test_the_engine_and_the_master_go_together(site):
    path = site.write("hosts.csv", "host\na\n")
    assert_one_message(site.run("ingest", "hosts", path, "--engine", "spark"), "--master")
    assert_one_message(site.run("ingest", "hosts", path, "--master", "local"), "--engine spark")


def test_a_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(Refusal, match=r"gpuledger\[spark\]"), connected("local", site.folder):
        pass


def test_tasks_place_overrides_and_unnamed_output_as_one_process_does(site):
    row = "1|FAILED|1:0|2026-03-02T09:00:00|2026-03-02T09:00:00|2026-03-02T10:00:00|h1\n"
    path = site.write("sacct.txt", "JobID|State|ExitCode|Submit|Start|End|NodeList\n" + row)
    site.ingest("sacct", path, cluster="wrong")
    site.run("override", "1", "--cause", "driver", "--host", "h1", "--note", "known").check_returncode()
    site.ingest("sacct", path, cluster="lab")
    site.ingest("job-logs", site.write("slurm-1.out", "CUDA error: uncorrectable ECC error encountered\n"))
    with updating(site.folder, site.settings, derive_with=partial(derive_in_tasks, InProcess(site.folder))):
        pass
    assert site.tuples("select cluster, cause, rule from jobs") == [("lab", "driver", "override")]
    assert site.tuples("select cluster from job_errors") == [("lab",)]
