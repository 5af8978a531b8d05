"""What kubelets, operators and Kueue do to pods, and the attempts that it adds up to."""

import pytest

from gpuledger.app.pipeline.update import updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources.k8s.observations import land, observe
from gpuledger.models.errors import Refusal
from gpuledger.queries.build import refresh
from gpuledger.queries.postmortem import postmortem
from tests.ingest.k8s.kubelet_cases import CONTAINERS, GPU_COUNTS, REBOOTS, down
from tests.ingest.k8s.objects import exited, node, pod, seconds, stream
from tests.ingest.k8s.operator_cases import OPERATORS, QUEUE, RAY
from tests.queries.test_refresh import assert_as_if_rebuilt
from tests.support import Site

CASES = CONTAINERS | GPU_COUNTS | REBOOTS | QUEUE | OPERATORS | RAY
OBJECTS = [each for observed, _ in CASES.values() for each in observed]


def land_live(site, objects):
    """Saved changes are dated by one another, which mixes up the cases and derives them all again."""
    observations = [observe(each["kind"], each, {"via": "server", "is_deleted": False}) for each in objects]
    for _, row in (fact for each in observations for fact in each.facts if "stamped_at" in fact[1]):
        row["seen_at"] = row["stamped_at"]
    with (
        updating(site.folder, site.settings) as batch,
        batch.source("k8s", "live", ReadOptions("lab")) as landing,
    ):
        land(observations, landing)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("workloads"))
    saved = [each for each in OBJECTS if each["kind"] != "Node"]
    [landing] = site.ingest("k8s", site.write("watch.json", stream(saved * 2)), cluster="lab")
    assert landing.rejects == []
    land_live(site, [each for each in OBJECTS if each["kind"] == "Node"])
    return site


@pytest.mark.parametrize("name", CASES)
def test_one_attempt_is_one_attempt(cluster, name):
    query = "select state, cause, started_at, ended_at, gpus from jobs where name = $name order by attempt"
    assert list(map(seconds, cluster.tuples(query, name=name))) == CASES[name][1]


def test_no_pod_makes_a_job_of_its_own(cluster):
    assert {name for (name,) in cluster.tuples("select name from jobs")} == {*CASES}


def test_a_reboot_names_the_host_that_rebooted(cluster):
    culprits = cluster.tuples("select name, culprit_host from jobs where state = 'NODE_FAIL'")
    assert dict(culprits) == {
        "noticed-late": "r1",
        "noticed-soon": "r2",
        "both-restart": "r4",
        "new-boot": "r5",
        "worker-rebooted": "r9",
        "refused-again": "r10",
        "deleted-dead": "r11",
        "deleted-stuck": "r12",
        "crash-loop": "r15",
        "crashing-replacements": "r16",
        "whole-again": "r17",
    }


def test_a_stopped_queue_is_not_the_owners_doing(cluster):
    query = "select name, cancelled_by from jobs where name in ('deactivated', 'queue-stopped')"
    assert dict(cluster.tuples(query)) == {"deactivated": "owner", "queue-stopped": None}


def test_unknown_owners_and_reasons_are_counted_once_for_each_object(cluster):
    query = "select subject, wording, records from unrecognised where subject not like 'node%' order by all"
    assert cluster.tuples(query) == [
        ("Kueue stop", "Recalled by cohort", 1),
        ("pod owner", "Workflow", 1),
        ("pod reason", "status: Reclaimed", 1),
    ]


def test_annotations_and_a_ray_jobs_command_and_output_stay_out_of_the_ledger(cluster):
    assert b"hunter2" not in (cluster.folder / "current").read_bytes()


@pytest.mark.parametrize("name", ["chat-0-1", "team/chat-0-1", "pod/chat-0-1", "chat-0"])
def test_why_takes_a_pods_name(cluster, name):
    with cluster.open() as ledger:
        assert postmortem(ledger, name).job_id == "team/chat-0"
        with pytest.raises(Refusal, match="no job"):
            postmortem(ledger, name, "elsewhere")


def test_why_does_not_call_an_untold_end_a_success(cluster):
    with cluster.open() as ledger:
        assert "rayjobs" in postmortem(ledger, "untold").advice


def test_what_explains_a_pod_may_arrive_after_it(site, monkeypatch):
    """Each host's first sighting comes first, since a new name may call for a rebuild."""
    hosts = {each["spec"]["nodeName"] for each in OBJECTS if each["kind"] == "Pod"}
    first = [node(host, -8000) for host in sorted(hosts)]
    for each in first:
        each["metadata"]["resourceVersion"] = "0"
    land_live(site, first)
    monkeypatch.setattr(refresh, "derive", None)
    pods = [each for each in OBJECTS if each["kind"] == "Pod"]
    others = [each for each in OBJECTS if each["kind"] != "Pod"]
    for objects in (pods, others):
        land_live(site, objects)
    assert_as_if_rebuilt(site)


def test_a_node_that_was_back_before_the_exit_is_cleared_when_that_is_learnt(site, monkeypatch):
    before, lost_node = down("blip", 145)
    back = node("blip", 200, ready=("True", 200))
    pods = [pod("blip-0", 0, exited(0, 700)), pod("blip-1", host="blip")]
    land_live(site, [before, lost_node, node("h1", 0), *pods])
    assert site.tuples("select cause, culprit_host from jobs") == [("hardware", "blip")]
    monkeypatch.setattr(refresh, "derive", None)
    land_live(site, [back])
    assert site.tuples("select cause, culprit_host from jobs") == [("unknown", None)]
