"""NVLink domains, and the single GPUs that can be taken out in place of a host."""

import json
import os
from dataclasses import astuple

import pytest

from gpuledger.app.pipeline.auto import land_folder
from gpuledger.app.pipeline.update import updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import NODE_RECORDS
from gpuledger.models.settings import Settings
from gpuledger.queries.domains import domain_availability
from gpuledger.queries.exclusions import exclusion_list
from gpuledger.queries.scope import Scope
from tests.ingest.k8s.objects import node, stream
from tests.ingest.k8s.test_resource_slices import bare, offer
from tests.ingest.tables import is_recognised, parse, values
from tests.queries.test_refresh import assert_as_if_rebuilt
from tests.support import Site, at
from tests.support.troubles import event, fleet, watched

CONF = """# BlockName=old Nodes=x1
BlockName=01 Nodes=a[1-2]  # first rack
blockname=b \\
    nodes=b1
BlockName=empty
BlockSizes=2,4
"""
SHOWN = """BlockName=01 BlockIndex=0 Nodes=a[1-2] BlockSize=2
BlockName=b BlockIndex=1 Nodes=b1 BlockSize=2
AggregatedBlock=01,b BlockIndex=2 Nodes=a[1-2],b1 BlockSize=4
"""
YAML = """---
- topology: other
  block: {blocks: [{block: x, nodes: a1}]}
- topology: racks
  cluster_default: true
  block:
    blocks:
      - block: 01
        nodes: a[1-2]
      - block: b
        nodes: b1
"""


@pytest.mark.parametrize("text", [CONF, SHOWN, YAML])
def test_each_form_of_slurms_topology_gives_the_same_domains(text):
    assert is_recognised("topology", text)
    assert values("topology", text, "host", "domain") == [("a1", "01"), ("a2", "01"), ("b1", "b")]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("SwitchName=s0 Nodes=a[1-2]\n", "no blocks"),
        (f"{CONF}BlockName=c Nodes=c[1-", "block c"),
        (f"{CONF}BlockName=c Nodes=a1", "blocks 01 and c"),
        ("- topology: [", "topology.yaml"),
    ],
)
def test_a_topology_that_cannot_be_right_is_refused_whole(text, complaint):
    with pytest.raises(Refusal, match=complaint):
        parse("topology", text)


def test_the_inventory_outranks_the_newest_topology_and_a_label_outlasts_its_loss(site):
    os.utime(old := site.write("old.conf", "BlockName=old Nodes=a1,gone\n"), (at().timestamp(),) * 2)
    site.write("in/topology.conf", CONF)
    site.write("in/hosts.csv", "host,domain\na2,mine\nweb,example.com\n")
    nodes = [node("k1", 0, labels={"nvidia.com/gpu.clique": "7b96.1"}), node("k1", 300)]
    site.write("in/nodes.json", stream(nodes))
    with updating(site.folder, site.settings) as batch:
        land_folder(batch, [str(old), str(site.root / "in")], ReadOptions())
    domains = dict(site.tuples("select host, domain from hosts where domain is not null"))
    assert domains == {"a1": "01", "a2": "mine", "b1": "b", "k1": "7b96.1"}


def outage(host, start, end, **more):
    span = {"started_at": at(hours=start), "ended_at": end and at(hours=end)}
    return NODE_RECORDS, {"host": host, "origin": "slurm", "state": "down", "reason": "dead", **span, **more}


def test_a_move_to_another_domain_leaves_earlier_figures_as_they_were(site):
    def load(name, text, hours):
        os.utime(path := site.write(name, text), (at(hours=hours).timestamp(),) * 2)
        land_folder(batch, [str(path)], ReadOptions(cluster="lab", timezone="UTC"))

    def labelled(*moves):
        key = "nvidia.com/gpu.clique"
        return stream([node("k1", when, labels={key: clique} if clique else {}) for when, clique in moves])

    site.land(
        *fleet(["a1", "a2", "b1", "spare", "gone"]),
        *watched(at(), at(hours=20), "state"),
        outage("a2", 0, 5),
        outage("spare", 0, 10),
    )
    with updating(site.folder, site.settings) as batch:
        load("topology.conf", "BlockName=a Nodes=a[1-2],gone\nBlockName=b Nodes=b1\n", 1)
    with updating(site.folder, site.settings) as batch:
        load("topology.conf", "BlockName=a Nodes=a1,spare\nBlockName=b Nodes=b1,a2\n", 10)
        load("hosts.csv", "host,domain,valid_from\ni1,x,\ni1,y,2026-03-02 08:00\n", 1)
        load("nodes.json", labelled((0, None), (60, "u.1"), (120, None), (180, "u.2")), 1)
    with site.open() as ledger:
        found = domain_availability(ledger, Scope(since=at(), until=at(hours=10)))
    assert {each.domain: (each.hosts, each.whole_availability) for each in found}.items() >= {
        "a": (3, 0.5),
        "b": (1, 1),
    }.items()
    spans = "select host, list(domain order by valid_from) from host_spans group by all having count(*) > 1"
    assert dict(site.tuples(spans)) == {
        "a2": ["a", "b"],
        "spare": [None, "a"],
        "gone": ["a", None],
        "i1": ["x", "y"],
        "k1": ["u.1", "u.2"],
    }
    assert_as_if_rebuilt(site)


@pytest.fixture(scope="module")
def racks(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("racks")).land(
        *fleet(["a1", "a2"], domain="a", pool="train"),
        *fleet(["a3", "a4"], domain="a"),
        *fleet(["b1", "b2", "b3"], domain="b"),
        *fleet(["alone"]),
        *watched(at(), at(hours=24), "state"),
        outage("a1", 1, 3),
        outage("a3", 2, 4),
        outage("b1", 0, 5, is_planned=True),
        outage("b2", 20, None),
        *(event(host, at(hours=22)) for host in ("a1", "b1", "alone")),
    )


def test_a_domain_is_whole_only_while_none_of_its_hosts_is_down(racks):
    with racks.open() as ledger:
        found = domain_availability(ledger, Scope(since=at(hours=-10), until=at(hours=10)))
        of_pool = domain_availability(ledger, Scope(pool="train", since=at(hours=-10), until=at(hours=10)))
    assert list(map(astuple, found)) == [
        pytest.approx((None, "all", 2, 7, 12 / 15, 12 / 15, 61 / 65, 0.5)),
        pytest.approx(("lab", "a", 1, 4, 0.7, 0.7, 0.9, 0.5)),
        pytest.approx(("lab", "b", 1, 3, 1, 1, 1, 0.5)),
    ]
    assert of_pool[1:] == found[1:2]
    assert [each["domain"] for each in racks.json("availability")["domains"]] == ["all", "b", "a"]


def test_an_exclusion_costs_a_domain_its_wholeness_unless_it_had_lost_that(racks):
    with racks.open() as ledger:
        listing = exclusion_list(ledger, Scope(), Settings())
    assert list(map(astuple, listing.domains)) == [
        ("lab", "a", 4, ["a1"], [], 3, 24),
        ("lab", "b", 3, ["b1"], ["b2"], 1, 8),
    ]
    assert (
        "NVLink domain a is no longer whole: without a1 it has 3 of 4 hosts, with 24 GPUs." in listing.notes
    )


def test_a_device_stands_in_for_its_host_only_if_all_evidence_names_it(site):
    def device(name, host, index, key="uuid"):
        said = {key: f"GPU-{host}{index}", "resource.kubernetes.io/pciBusID": f"0000:1{index}:00.0"}
        return {"name": name, "attributes": {key: {"string": value} for key, value in said.items()}}

    def check(host, index, **named):
        named |= {"gpu_uuid": f"GPU-{host}{index}"} if index is not None else {}
        return event(
            host, at(), "check", origin="check", severity="failed", details='{"check": "x"}', **named
        )

    hosts = ["uuid", "pci", "two", "wide", "link", "probed-link", "swapped", "pinned", "plugin"]
    offers = [offer(host, [device(f"gpu-{n}", host, n) for n in range(2)]) for host in hosts]
    offers.append(offer("mig", [device(f"gpu-1-mig-3g-9-{n}", "mig", 1, "parentUUID") for n in (0, 4)]))
    nodes = [node(host, 0) if host == "plugin" else bare(host, 0) for host in (*hosts, "mig", "no-dra")]
    items = json.dumps({"kind": "List", "items": offers + nodes})
    site.ingest("k8s", site.write("all.json", items), cluster="lab")
    site.land(
        *(check(host, 1) for host in ("uuid", "two", "wide", "pinned", "plugin", "mig", "no-dra")),
        check("two", 0),
        check("probed-link", 1, message="x failed: 17 NVLinks are up"),
        check("wide", None),
        check("swapped", 7),
        event("pci", at(), pci="0000:10:00"),
        event("link", at(), "nvlink_down", pci="0000:10:00"),
    )
    pin = {"hosts": "pinned", "reason": "ticket", "until": at(days=1)}
    settings = Settings.model_validate({"exclusion": {"pin": [pin]}})
    with site.open() as ledger:
        listing = exclusion_list(ledger, Scope(), settings)
    assert len(listing.hosts) == len(nodes)
    assert sorted((each.host, each.pool, each.name) for each in listing.devices) == [
        ("mig", "mig", "gpu-1-mig-3g-9-0"),
        ("mig", "mig", "gpu-1-mig-3g-9-4"),
        ("pci", "pci", "gpu-0"),
        ("uuid", "uuid", "gpu-1"),
    ]
