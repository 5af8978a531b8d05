"""Live collection from scripts that stand in for Slurm's commands. tests/live has the real ones."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from gpuledger.app.pipeline.update import updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources.slurm.collect import collect
from gpuledger.ingest.sources.slurm.pools import pools_of
from gpuledger.models.ledger.tables.inventory import INVENTORY_CELLS
from gpuledger.models.settings.slurm import SlurmSource

NOW = datetime(2026, 3, 20, tzinfo=UTC)
SCRIPT = """#!/bin/sh
cd "${0%/*}"; echo "${0##*/} $*" >> calls
case "${0##*/} $*" in
  "id -u") echo 2001;;
  "id -un") echo Ana@example.org;;
  "scontrol show config") echo "ClusterName = lab"; cat controller;;
  "sacctmgr show config") cat controller database;;
  *"show user"*) cat users;;
  *"show node") cat nodes;;
  *"show topology") cat blocks;;
  *"show event"*) echo "NodeName|TimeStart|TimeEnd|State|Cluster Nodes"; echo "|1700000000|Unknown||a,b";;
  "sacct -a"*) echo "JobID|State|Start|End";;
esac
"""


class Slurm:
    def __init__(self, site):
        self.site = site
        for name in ("id", "scontrol", "sacctmgr", "sacct"):
            site.write(f"bin/{name}", SCRIPT).chmod(0o755)
        self.set(controller="PrivateData = none", database="PrivateData = none", users="", nodes="")

    def set(self, **files):
        for name, text in files.items():
            self.site.write(f"bin/{name}", f"{text}\n")

    def collect(self, batch, days=0):
        self.set(calls="")
        prefix = ["env", f"PATH={self.site.root}/bin:{os.environ['PATH']}"]
        with batch.source("slurm", "slurm", ReadOptions(now=NOW + timedelta(days=days))) as landing:
            collect(SlurmSource(command_prefix=prefix, history="10d"), landing)
        return landing

    def queries(self):
        """The span of each query for jobs."""
        calls = [line.split() for line in (self.site.root / "bin/calls").read_text().splitlines()]
        return [
            tuple(datetime.fromisoformat(f"{words[place]}Z") for place in (-3, -1))
            for words in calls
            if words[:2] == ["sacct", "-a"]
        ]


@pytest.fixture
def slurm(site):
    return Slurm(site)


def covered(reader, subject):
    spans = reader.rows("coverage", "started_at, ended_at", f"subject = '{subject}'")
    return [tuple((moment - NOW).days for moment in span) for span in spans]


def test_only_the_private_data_of_slurmdbd_hides_jobs(reader, slurm):
    slurm.set(controller="PrivateData = jobs,events")
    with reader.afresh() as batch:
        assert slurm.collect(batch).notices == []
    assert covered(reader, "jobs") == covered(reader, "state") == [(-10, 0)]


def test_hidden_jobs_are_not_covered_until_an_operator_has_fetched_them(reader, slurm):
    slurm.set(database="PrivateData = jobs", users="ana@example.org|None\nbo|Operator")
    with reader.afresh() as batch:
        assert "slurmdbd.conf hides jobs" in slurm.collect(batch).notices[0]
        assert slurm.queries() == []
        slurm.set(users="ana@example.org|Operator")
        slurm.collect(batch, days=1)
    assert slurm.queries()[0][0] == NOW - timedelta(days=9)
    assert (covered(reader, "jobs"), covered(reader, "state")) == ([(-9, 1)], [(-10, 1)])


def test_hidden_nodes_cover_no_drains(reader, slurm):
    slurm.set(controller="PrivateData = nodes")
    with reader.afresh() as batch:
        slurm.collect(batch)
    assert (covered(reader, "drains"), covered(reader, "jobs")) == ([], [(-10, 0)])


def test_no_query_is_longer_than_slurmdbd_allows_and_none_leaves_a_gap(reader, slurm):
    slurm.set(database="MaxQueryTimeRange = 3-00:00:00")
    with reader.afresh() as batch:
        slurm.collect(batch)
    days = [tuple((moment - NOW).days for moment in span) for span in slurm.queries()]
    assert days == [(-10, -7), (-7, -4), (-4, -1), (-1, 2)]


def test_what_slurmdbd_may_have_purged_is_not_covered(reader, slurm):
    slurm.set(database="PurgeEventAfter = 3 days*\nPurgeJobAfter = 1 months")
    with reader.afresh() as batch:
        for days in (0, 2, 9):
            slurm.collect(batch, days)
    assert (covered(reader, "state"), covered(reader, "jobs")) == ([(-3, 2), (6, 9)], [(-10, 9)])


def test_a_move_to_another_partition_is_dated_and_an_inventory_wins(site, slurm):
    for days, partition in enumerate(("train", "train", "infer")):
        slurm.set(nodes="\n".join(f"NodeName={host} State=IDLE Partitions={partition}" for host in "ab"))
        with updating(site.folder, site.settings) as batch:
            slurm.collect(batch, days)
    cell = {"host": "b", "listed_as": "b", "field": "pool", "value": "own", "observed_at": NOW}
    site.land((INVENTORY_CELLS, cell))
    assert site.tuples("select host, pool, day(valid_from) from host_spans order by host, valid_from") == [
        ("a", "train", 1),
        ("a", "infer", 22),
        ("b", "own", 1),
    ]
    assert site.tuples("select count(*) from landed.slurm_pools") == [(4,)]


@pytest.mark.parametrize(
    ("partitions", "pools"),
    [
        ("all,h100 all,h100 all,a100 all", "h100 h100 a100 all"),
        ("gpu,debug gpu gpu gpu", "gpu gpu gpu gpu"),
        (
            "all,h100,debug all,h100 all,h100 all,a100,debug all,a100 all,a100",
            "h100 h100 h100 a100 a100 a100",
        ),
        ("spot,main,batch spot,main,batch", "main main"),
        ("spot,batch", "batch"),
    ],
)
def test_a_host_in_several_partitions_is_in_the_pool_of_its_like(partitions, pools):
    listed = {str(number): names.split(",") for number, names in enumerate(partitions.split())}
    assert list(pools_of(listed, "main").values()) == pools.split()


def test_blocks_are_collected_as_domains_and_landed_only_when_they_change(slurm, site):
    def domains_after(blocks, days):
        slurm.set(controller="TopologyPlugin = topology/block", blocks=blocks)
        with updating(site.folder, site.settings) as batch:
            slurm.collect(batch, days)
        return site.tuples("select host, domain from hosts where domain is not null order by host")

    for days in (0, 1):
        assert domains_after("BlockName=r1 BlockIndex=0 Nodes=a,b", days) == [("a", "r1"), ("b", "r1")]
    assert site.tuples("select distinct observed_at from landed.slurm_blocks") == [(NOW,)]
    assert domains_after("", 2) == []
    assert domains_after("BlockName=r1 Nodes=a,b", 3) == [("a", "r1"), ("b", "r1")]
    spans = site.tuples("select domain from host_spans where host = 'a' order by valid_from")
    assert spans == [("r1",), (None,), ("r1",)]
