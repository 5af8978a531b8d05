import pytest

from tests.ingest.k8s.kubelet_cases import NOISY
from tests.ingest.k8s.objects import exited, job, node, pod, running, seconds, stream, waiting
from tests.support import Site

JOBSET = {"jobset.sigs.k8s.io/jobset-name": "jobset"}
TRAINING = {"owner": ("MPIJob", "mpi"), "labels": {"training.kubeflow.org/job-name": "mpi"}}
REUSED = {"owner": ("PyTorchJob", "reused"), "labels": {"training.kubeflow.org/job-name": "reused"}}
LOST_GPU = (
    "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices nvidia.com/gpu"
)
MISMATCH = "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch"


def refused(name, reason, message):
    return pod(name, 0, {}, status={"phase": "Failed", "reason": reason, "message": message})


# For each job: what was observed, and its attempts as (state, cause, start, end, GPUs).
CASES = {
    "first": (
        [pod("first-0", 0, exited(0, 700)), pod("first-1", 0, exited(0, 100, 137, "OOMKilled"), host="h2")],
        [("OUT_OF_MEMORY", "user", 0, 100, 16)],
    ),
    "retry": (
        [pod("retry-0", 0, exited(0, 100)), pod("retry-1", 110, exited(110, 200, 0))],
        [("FAILED", "unknown", 0, 100, 8), ("COMPLETED", None, 110, 200, 8)],
    ),
    "cascade": (
        [
            pod("cascade-0", 0, exited(0, 100)),
            pod("cascade-1", 0, exited(0, 120)),
            pod("cascade-2", 110, exited(110, 300)),
            pod("cascade-3", 130, exited(130, 305)),
        ],
        [("FAILED", "unknown", 0, 100, 16), ("FAILED", "unknown", 110, 300, 16)],
    ),
    "survivor": (
        [pod("survivor-0", 0, exited(0, 100)), pod("survivor-1", 0, exited(0, 5000)), pod("survivor-2", 110)],
        [("FAILED", "unknown", 0, 100, 16), ("FAILED", "unknown", 110, 5000, 16)],
    ),
    "restart": (
        [
            pod("restart-0", 0, waiting("CrashLoopBackOff"), last=exited(0, 50)),
            pod("restart-0", 0, running(60), last=exited(0, 50), restarts=1),
            pod("restart-0", 0, running(110), last=exited(60, 90, 137, "OOMKilled"), restarts=2),
        ],
        [
            ("FAILED", "unknown", 0, 50, 8),
            ("OUT_OF_MEMORY", "user", 50, 90, 8),
            ("RUNNING", None, 90, None, 8),
        ],
    ),
    "sidecar": ([pod("sidecar-0", beside=[NOISY])], [("RUNNING", None, 0, None, 8)]),
    "serial": (
        [pod("serial-0", 0, exited(0, 50, 0)), pod("serial-1", 51, exited(51, 90, 0))],
        [("COMPLETED", None, 0, 90, 8)],
    ),
    "jobset": (
        [pod("leader-0", labels=JOBSET, gpus=1), pod("workers-0", 1, exited(1, 40), labels=JOBSET)],
        [("FAILED", "unknown", 0, 40, 9)],
    ),
    "mpi": (
        [
            pod("launcher", 0, exited(0, 80, 0), **TRAINING),
            pod("worker", 0, exited(0, 85, 143), deleted=81, **TRAINING),
        ],
        [("COMPLETED", None, 0, 85, 16)],
    ),
    "reused": (
        [pod("a", 0, exited(0, 80, 0), **REUSED), pod("b", 500, exited(500, 600, 0), **REUSED)],
        [("COMPLETED", None, 0, 80, 8), ("COMPLETED", None, 500, 600, 8)],
    ),
    "scaled": (
        [pod("scaled-0"), pod("scaled-1", 0, exited(0, 25, 143), deleted=20)],
        [("RUNNING", None, 0, None, 16)],
    ),
    "cancel": ([pod("cancel-0", 0, exited(0, 25), deleted=20)], [("CANCELLED", None, 0, 25, 8)]),
    "tidied": (
        [pod("tidied-0", 0, exited(0, 25), deleted=90, disrupted=(90, "EvictionByEvictionAPI"))],
        [("FAILED", "unknown", 0, 25, 8)],
    ),
    "graceful": (
        [pod("graceful-0", 0, exited(0, 25, 0), deleted=20, disrupted=(20, "PreemptionByScheduler"))],
        [("PREEMPTED", "scheduler", 0, 25, 8)],
    ),
    "spared": ([pod("spared-0", disrupted=(20, "PreemptionByScheduler"))], [("RUNNING", None, 0, None, 8)]),
    "deadline": (
        [
            pod("deadline-0", 0, exited(0, 65, 143), deleted=60),
            job("deadline", "Failed", 60, "DeadlineExceeded"),
        ],
        [("TIMEOUT", "user", 0, 65, 8)],
    ),
    "image": ([pod("image-0", 0, waiting("ErrImagePull", "not found"))], [("BAD_IMAGE", "user", 0, 0, 8)]),
    "registry": (
        [pod("registry-0", 0, waiting("ErrImagePull", "dial tcp: i/o timeout"))],
        [("START_FAILED", "scheduler", 0, 0, 8)],
    ),
    "pulled": (
        [pod("pulled-0", 0, waiting("ErrImagePull")), pod("pulled-0")],
        [("RUNNING", None, 0, None, 8)],
    ),
    "admit": (
        [refused("admit-0", "UnexpectedAdmissionError", LOST_GPU)],
        [("START_FAILED", "hardware", 0, 0, 8)],
    ),
    "driver": (
        [pod("driver-0", 0, exited(None, 5, 128, "StartError", MISMATCH))],
        [("START_FAILED", "driver", 0, 5, 8)],
    ),
    "pressure": (
        [refused("pressure-0", "Evicted", "The node was low on resource: memory.")],
        [("EVICTED", "scheduler", 0, 0, 8)],
    ),
    "storage": (
        [
            refused(
                "storage-0",
                "Evicted",
                "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.",
            )
        ],
        [("FAILED", "user", 0, 0, 8)],
    ),
    "peers": (
        [
            node("dead", 0),
            pod("peers-0", 0, exited(0, 100)),
            node("dead", 90, ready=("Unknown", 140, "NodeStatusUnknown")),
            pod("peers-1", host="dead", deleted=440, disrupted=(440, "DeletionByTaintManager")),
        ],
        [("NODE_FAIL", "hardware", 0, 140, 16)],
    ),
    "untracked": (
        [pod("untracked-0", 0, exited(0, 30, 137, "ContainerStatusUnknown"))],
        [("UNEXPLAINED", "unknown", 0, 30, 8)],
    ),
    "podless": (
        [job("podless", "Failed", 70, "BackoffLimitExceeded")],
        [("UNEXPLAINED", "unknown", 0, 70, 8)],
    ),
    "finished": ([pod("finished-0"), job("finished", "Complete", 70)], [("COMPLETED", None, 0, 70, 8)]),
    "replaced": (
        [
            pod("replaced-0"),
            pod("replaced-1", 50, exited(50, 70, 0)),
            job("replaced", "Complete", 70, failed=1),
        ],
        [("UNEXPLAINED", "unknown", 0, 50, 8), ("COMPLETED", None, 50, 70, 8)],
    ),
    "agent": ([pod("agent-0", owner=("DaemonSet", "agent"), host="quiet")], []),
    "dns": ([pod("dns-0", namespace="kube-system", host="quiet")], []),
    "web-0": ([pod("web-0", owner=("ReplicaSet", "web"), gpus=0, host="web")], []),
}
LAST_WORDS = pod(
    "words-0", 0, exited(0, 9, message="token hunter2\nCUDA error: uncorrectable ECC error encountered")
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("attempts"))
    objects = [each for observed, _ in CASES.values() for each in observed]
    [landing] = site.ingest("k8s", site.write("watch.json", stream([*objects, LAST_WORDS])))
    assert landing.rejects == []
    return site


@pytest.mark.parametrize("name", CASES)
def test_pods_add_up_to_attempts(cluster, name):
    query = (
        "select state, cause, started_at, ended_at, gpus from jobs where name = $name order by submitted_at"
    )
    assert list(map(seconds, cluster.tuples(query, name=name))) == CASES[name][1]


def test_a_name_that_is_used_again_after_a_success_is_another_job(cluster):
    assert cluster.tuples("select attempt from jobs where name = 'reused'") == [(1,), (1,)]


def test_only_a_platform_failure_names_a_culprit(cluster):
    culprits = cluster.tuples("select name, culprit_host from jobs where name in ('peers', 'admit', 'first')")
    assert dict(culprits) == {"peers": "dead", "admit": "h1", "first": None}


def test_a_service_holds_its_host_but_system_pods_do_not(cluster):
    assert cluster.tuples("select pod from placements where host in ('web', 'quiet')") == [("team/web-0",)]


def test_only_known_errors_are_kept_of_environments_and_last_words(cluster):
    assert cluster.tuples("select cause from jobs where name = 'words'") == [("hardware",)]
    assert b"hunter2" not in (cluster.folder / "current").read_bytes()
