"""The fixtures come from a real control plane whose kubelets were played by a script."""

import copy
import gzip
import json
import os
import random

import duckdb
import pytest

from gpuledger.ingest.batch import Batch
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import k8s
from gpuledger.models.errors import Refusal
from tests.ingest.k8s.objects import exited, node, pod, stream
from tests.support import FIXTURES, Site, at

pytestmark = pytest.mark.slow

FILES = {
    path.name.split(".")[0]: gzip.decompress(path.read_bytes())
    for path in sorted((FIXTURES / "k8s").iterdir())
}
VERDICTS = {
    "ok": ("COMPLETED", None, None),
    "exit1": ("FAILED", "unknown", None),
    "oom": ("OUT_OF_MEMORY", "user", None),
    "evicted": ("EVICTED", "scheduler", None),
    "preempted": ("PREEMPTED", "scheduler", None),
    "taint-evicted": ("EVICTED", "hardware", "gpu04"),
    "node-lost": ("NODE_FAIL", "hardware", "gpu05"),
    "node-deleted": ("NODE_FAIL", "hardware", "gpu06"),
    "preemptor": ("PENDING", None, None),
}
DELETED_BY_HAND = ("fill-0", "fill-1", "fill-2", "fill-3", "no-affinity", "tolerates-key", "tolerates-all")
VIEWS = ("jobs", "drains", "outages", "events", "hosts", "placements", "coverage")
ODD_VALUES = (
    None,
    "",
    "\ud800",
    "\0",
    -1,
    2**70,
    1e999,
    "9" * 30,
    [],
    {},
    [[]],
    True,
    "9999-12-31T23:59:59-23:59",
)


def verdicts(site):
    return {
        name: tuple(rest) for name, *rest in site.tuples("select name, state, cause, culprit_host from jobs")
    }


def contents(site):
    rows = {view: site.rows(f"from {view}") for view in VIEWS}
    return {view: sorted(repr(row | {"source": 0, "line": 0}) for row in rows[view]) for view in VIEWS}


def parse(site, content):
    """Lands a file without deriving, and returns the count of records read and rejected."""
    with duckdb.connect() as connection, Batch(connection).source("k8s", "file", ReadOptions()) as landing:
        k8s.read(InputFile(site.write("input", content), "input"), landing)
    return landing.records_read, landing.records_rejected


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("k8s"))
    site.ingest("k8s", FIXTURES / "k8s")
    return site


def test_every_staged_job_gets_its_verdict(everything):
    assert verdicts(everything) == VERDICTS | dict.fromkeys(DELETED_BY_HAND, ("CANCELLED", None, None))


def test_every_staged_drain_is_found(everything):
    times = ", ".join(f"strftime({name}_at, '%M:%S')" for name in ("requested", "drained", "returned"))
    assert everything.tuples(
        f"select host, {times}, blocking_job_id from drains where requested_at > '2026-12-25 09:01:10Z'"
    ) == [
        ("gpu02", "01:13", "01:38", None, "default/evicted"),
        ("gpu04", "01:17", "01:38", None, "default/taint-evicted"),
    ]
    assert everything.tuples("select host from drains where returned_at is not null") == [
        ("gpu01",),
        ("gpu02",),
    ]


def test_one_late_snapshot_blames_no_user_for_a_pod_that_has_gone(site):
    site.ingest("k8s", *(FIXTURES / "k8s").glob("last_*"))
    assert verdicts(site) == VERDICTS | {"evicted": ("UNEXPLAINED", "unknown", None)}


def test_a_pod_that_a_later_list_leaves_out_has_vanished_unless_the_list_is_narrow(site):
    def listing(name, *pods):
        return site.write(name, json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))

    site.ingest(
        "k8s",
        listing("early", pod("gone"), pod("stays", host="h2"), pod("kept", namespace="other")),
        listing("late", pod("stays", host="h2"), pod("fresh", 900)),
        listing("narrow", pod("selected", 1800, namespace="other")),
    )
    assert site.tuples("select name, state, cause from jobs where state != 'RUNNING'") == [
        ("gone", "VANISHED", None)
    ]


def test_one_watch_under_two_clusters_gives_each_the_same_attempts(site):
    seen = [node("h1", 0), pod("j-0", 0), pod("j-0", 0, exited(0, 100)), pod("j-1", 110, exited(110, 500, 0))]
    for cluster in "ab":
        site.ingest("k8s", site.write(f"{cluster}.json", stream(seen) + "\n"), cluster=cluster)
    attempts = (
        "select started_at, ended_at, list(cluster order by cluster) from jobs group by all order by all"
    )
    assert site.tuples(attempts) == [
        (at(), at(seconds=100), ["a", "b"]),
        (at(seconds=110), at(seconds=500), ["a", "b"]),
    ]


def test_splitting_repeating_and_reordering_change_nothing(everything, site):
    chance = random.Random(1)
    values = [
        each for name, text in FILES.items() for each in (text.splitlines() if "watch" in name else [text])
    ]
    values += chance.sample(values, 40)
    chance.shuffle(values)
    paths = [site.write(f"part{index}", b"\n".join(values[index::6])) for index in range(6)]
    site.ingest("k8s", *paths[:3])
    site.ingest("k8s", *paths[2:])
    assert contents(site) == contents(everything)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.replace(b'"Node"', b'"node"', 1),
        lambda text: b"[me@login ~]$ kubectl get nodes -o json\n" + text + b"[me@login ~]$ ",
        lambda text: json.dumps(json.loads(text)["items"]),
        lambda text: "".join(json.dumps(item, indent=4) for item in json.loads(text)["items"]),
        lambda text: text.replace(b'"kind": "Node",', b"").replace(b'"List"', b'"NodeList"'),
    ],
)
def test_nodes_are_read_however_they_were_saved(site, save):
    assert parse(site, save(FILES["last_nodes"])) == (5, 0)
    assert k8s.recognises(InputFile(site.root / "input", "input"))


def test_a_watch_that_was_cut_off_loses_only_its_last_record(site):
    assert parse(site, FILES["watch_nodes"][:-50]) == (len(FILES["watch_nodes"].splitlines()) - 1, 1)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "apiVersion: v1\nitems:\n- kind: Pod\n",
        "NAME   STATUS   ROLES   AGE\n",
        '{"jobs": []}',
        FILES["last_pods"][:9000],
    ],
    ids=["empty", "yaml", "table", "other", "cut"],
)
def test_other_forms_are_refused_with_the_command_to_run(site, content):
    with pytest.raises(Refusal, match="kubectl get"):
        parse(site, content)


def mutated(chance, value):
    value = branch = copy.deepcopy(value)
    while True:
        key = chance.choice(list(branch) if isinstance(branch, dict) else range(len(branch)))
        if not (isinstance(branch[key], dict | list) and branch[key]) or chance.random() < 0.15:
            branch[key] = chance.choice(ODD_VALUES)
            return value
        branch = branch[key]


def test_mutated_input_is_read_or_refused(site):
    """FUZZ_CASES sets the length of the run."""
    chance, cases = random.Random(0), int(os.environ.get("FUZZ_CASES", 1000))
    values = [json.loads(line) for name in FILES if "watch" in name for line in FILES[name].splitlines()]
    values += [item for name in FILES if "watch" not in name for item in json.loads(FILES[name])["items"]]
    texts = [json.dumps(mutated(chance, chance.choice(values))).encode() for _ in range(cases)]
    for index in range(0, cases, 20):
        cut = chance.randrange(len(texts[index]))
        texts[index] = texts[index][:cut] + chance.randbytes(3) + texts[index][cut + chance.randrange(9) :]
    paths = [site.write(f"{start}", b"\n".join(texts[start : start + 500])) for start in range(0, cases, 500)]
    landings = site.ingest("k8s", *paths)
    assert all(landing.rows_kept and landing.records_rejected for landing in landings)
    assert site.rows("from jobs where ended_at < started_at") == []


def test_a_node_that_is_down_in_the_last_listing_is_down_until_the_newest_pod_saved_with_it(site):
    objects = [node("h1", 0), node("h1", 100, ready=("Unknown", 100, "NodeStatusUnknown"))]
    objects += [pod("near", 172, host="h2"), pod("far", 1000, host="h2")]
    site.ingest("k8s", site.write("watch.json", stream(objects)))
    assert site.tuples(
        "select seconds_between(started_at, ended_at) from host_time where host = 'h1' and state = 'down'"
    ) == [(72,)]
