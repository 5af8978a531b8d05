"""What Kueue and the operators do to pods.

For each job: what was observed, and its attempts as (state, cause, start, end, GPUs).
"""

from tests.ingest.k8s.kubelet_cases import killed, rebooted, running_with
from tests.ingest.k8s.objects import exited, job, pod, stamp
from tests.ingest.k8s.workloads import (
    PREEMPTED,
    event,
    in_jobset,
    in_training_job,
    in_volcano_job,
    in_worker_set,
    ray_job,
    ray_node,
    shaped,
    stop,
    submitter,
)

KUEUE = {"source": {"component": "kueue-job-controller"}}
OUT_OF_TIME = "The workload is deactivated due to exceeding the maximum execution time"
TRACEBACK = "Job entrypoint command failed with exit code 1, last available logs:\ntoken hunter2\n"


def in_sidecar_mode(cluster, state):
    head = ray_node(cluster, "head", beside=[{"name": "ray-job-submitter", "state": state}])
    head["spec"]["containers"].append({"name": "ray-job-submitter"})
    return [shaped(head, policy="Never"), ray_node(cluster, "a")]


QUEUE = {
    "resumed": (
        [pod("resumed-0", 0, killed(105), deleted=100), stop("Job", "resumed", 101), pod("resumed-1", 300)],
        [("PREEMPTED", "scheduler", 0, 105, 8), ("RUNNING", None, 300, None, 8)],
    ),
    "twice": (
        [
            pod("twice-0", 0, killed(105), deleted=100),
            pod("twice-1", 1000, killed(1105, 1000), deleted=1100),
            stop("Job", "twice", 100, lastTimestamp=stamp(1100)),
        ],
        [("PREEMPTED", "scheduler", 0, 105, 8), ("PREEMPTED", "scheduler", 1000, 1105, 8)],
    ),
    "then-deleted": (
        [
            pod("then-deleted-0", 0, killed(105), deleted=100),
            stop("Job", "then-deleted", 100),
            pod("then-deleted-1", 120, killed(205, 120), deleted=200),
        ],
        [("PREEMPTED", "scheduler", 0, 105, 8), ("CANCELLED", None, 120, 205, 8)],
    ),
    "unwatched": (
        [pod("unwatched-0"), stop("Job", "unwatched", 100)],
        [("PREEMPTED", "scheduler", 0, 100, 8)],
    ),
    "events-only": (
        [
            job("events-only", "Suspended", 100),
            event("Job", "events-only", 0, "SuccessfulCreate", "Created pod: events-only-0"),
            event("Pod", "events-only-0", 2, "Scheduled", "Successfully assigned team/events-only-0 to h1"),
            stop("Job", "events-only", 100),
        ],
        [("PREEMPTED", "scheduler", 2, 100, 8)],
    ),
    "kai": (
        [
            pod("kai-0", 0, killed(105), deleted=100),
            event(
                "PodGroup", "pg-kai", 100, "Evict", "Pod team/kai-0 was preempted by workload other/pg-big."
            ),
        ],
        [("PREEMPTED", "scheduler", 0, 105, 8)],
    ),
    "train-job": (
        [in_jobset("train-job", "node", 0, killed(105), deleted=103), stop("TrainJob", "train-job", 100)],
        [("PREEMPTED", "scheduler", 0, 105, 8)],
    ),
    "plain": (
        [
            shaped(
                pod("plain", 0, exited(0, 105, 0), deleted=100),
                stopped=(100, "WorkloadEvictedDueToPreempted", PREEMPTED),
            )
        ],
        [("PREEMPTED", "scheduler", 0, 105, 8)],
    ),
    **{
        name: (
            [pod(f"{name}-0", 0, killed(105), deleted=100), stop("Job", name, 100, message, **more)],
            [(state, cause, 0, 100 if state == "UNEXPLAINED" else 105, 8)],
        )
        for name, message, more, state, cause in [
            ("deactivated", "The workload is deactivated", KUEUE, "CANCELLED", None),
            ("queue-stopped", "The ClusterQueue is stopped", KUEUE, "CANCELLED", None),
            ("out-of-time", OUT_OF_TIME, KUEUE, "TIMEOUT", "user"),
            ("never-ready", "Exceeded the PodsReady timeout team/x", KUEUE, "UNEXPLAINED", "unknown"),
            ("new-stop", "Recalled by cohort (UID: 12ab)", KUEUE, "UNEXPLAINED", "unknown"),
            ("not-kueue", "Stopped on request", {}, "CANCELLED", None),
        ]
    },
}
OPERATORS = {
    "restarted": (
        [
            in_jobset("restarted", "node0", 0, exited(0, 100)),
            in_jobset("restarted", "node1", 0, exited(0, 135), deleted=105),
            in_jobset("restarted", "node0", 110, exited(110, 400, 0), restart=1),
            in_jobset("restarted", "node1", 140, exited(140, 401, 0), restart=1),
        ],
        [("FAILED", "unknown", 0, 100, 16), ("COMPLETED", None, 110, 401, 16)],
    ),
    "deepspeed": (
        [
            in_jobset("deepspeed", "dataset-initializer", 0, exited(0, 20, 0), gpus=0),
            in_jobset("deepspeed", "launcher", 30, exited(30, 400, 0)),
            in_jobset("deepspeed", "node", 30, killed(410, 30), deleted=405),
        ],
        [("COMPLETED", None, 0, 400, 16)],
    ),
    "deleted-after-download": (
        [
            in_jobset("deleted-after-download", "dataset-initializer", 0, exited(0, 20, 0), gpus=0),
            in_jobset("deleted-after-download", "node", 25, killed(45, 25), deleted=40),
        ],
        [("CANCELLED", None, 0, 45, 8)],
    ),
    "workers-idle": (
        [
            in_training_job("workers-idle", "launcher", 0, exited(0, 80, 0), gpus=0),
            in_training_job("workers-idle", "worker"),
        ],
        [("COMPLETED", None, 0, 80, 8)],
    ),
    "launcher-fails": (
        [
            in_training_job("launcher-fails", "launcher", 0, exited(0, 80), gpus=0),
            in_training_job("launcher-fails", "worker", 0, killed(9005), deleted=9000),
        ],
        [("FAILED", "unknown", 0, 80, 8)],
    ),
    "workers-unseen": (
        [in_training_job("workers-unseen", "launcher", 0, exited(0, 80, 0), gpus=0)],
        [("COMPLETED", None, 0, 80, None)],
    ),
    "torch": (
        [
            in_training_job("torch", "master", 0, exited(0, 80, 0), owner=("PyTorchJob", "torch")),
            in_training_job("torch", "worker", 0, exited(0, 85), owner=("PyTorchJob", "torch")),
        ],
        [("COMPLETED", None, 0, 80, 16)],
    ),
    "volcano": (
        [
            in_volcano_job("volcano", "mpimaster", 0, exited(0, 80, 0), gpus=0),
            in_volcano_job("volcano", "mpiworker", 0, killed(85), deleted=81),
        ],
        [("COMPLETED", None, 0, 85, 8)],
    ),
    "chat-0": (
        [
            in_worker_set("chat", 0, 0, killed(107), deleted=103, gpus=0),
            in_worker_set("chat", 1, 0, killed(107, 102), last=exited(0, 100), restarts=1, deleted=103),
            in_worker_set("chat", 0, 115, gpus=0),
            in_worker_set("chat", 1, 116),
        ],
        [("FAILED", "unknown", 0, 100, 8), ("RUNNING", None, 115, None, 8)],
    ),
    "slurmd-0": ([pod("slurmd-0", owner=("NodeSet", "slurmd"))], running_with(8)),
    "chat-1": ([in_worker_set("chat", worker, 0, group=1) for worker in (0, 1)], running_with(16)),
    "strict-0": (
        [
            in_worker_set(
                "strict",
                0,
                0,
                killed(107),
                deleted=103,
                beside=[
                    {
                        "name": "logs",
                        "restartCount": 1,
                        "state": killed(107, 102),
                        "lastState": exited(0, 100),
                    }
                ],
            )
        ],
        [("FAILED", "unknown", 0, 100, 8)],
    ),
}
RAY = {
    "kept": (
        [
            *(ray_node("kept-raycluster-w7x2k", name) for name in ("head", "a")),
            submitter("kept", 20, exited(20, 100, 0)),
        ],
        [("COMPLETED", None, 0, 100, 8)],
    ),
    "resubmitted": (
        [
            *(
                ray_node("resubmitted-raycluster-w7x2k", name, 0, killed(205), deleted=200)
                for name in ("head", "a")
            ),
            *(
                submitter("resubmitted", at, exited(at, end))
                for at, end in ((20, 100), (110, 115), (135, 140))
            ),
        ],
        [("FAILED", "unknown", 0, 100, 8)],
    ),
    "untold": (
        [
            *(ray_node("untold-w7x2k", name) for name in ("head", "a")),
            submitter("untold", 20, exited(20, 100, 0)),
        ],
        [("ENDED", None, 0, 100, 8)],
    ),
    "survived": (
        [
            ray_node("survived-w7x2k", "head"),
            ray_node("survived-w7x2k", "a", 0, exited(0, 50)),
            ray_node("survived-w7x2k", "b", 60),
            submitter("survived", 20, exited(20, 103, 0)),
            ray_job("survived", 0, "Complete", "SUCCEEDED", 100),
        ],
        [("COMPLETED", None, 0, 100, 8)],
    ),
    "retried": (
        [
            *(ray_node("retried-w7x2k", name, 0, killed(110), deleted=105) for name in ("head", "a")),
            submitter("retried", 20, exited(20, 103, 0)),
            ray_job(
                "retried",
                0,
                "Retrying",
                "FAILED",
                100,
                message=f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory.",
            ),
            ray_job("retried", 0, "New"),
            ray_job("retried", 120, "Running", "RUNNING"),
            *(ray_node("retried-b4n5c", name, 120) for name in ("head", "a")),
            submitter("retried", 140),
        ],
        [("FAILED", "user", 0, 100, 8), ("RUNNING", None, 120, None, 8)],
    ),
    "worker-rebooted": (
        [
            ray_node("worker-rebooted-w7x2k", "head"),
            ray_node("worker-rebooted-w7x2k", "scaled", 0, killed(25), deleted=20),
            ray_node("worker-rebooted-w7x2k", "a", 0, rebooted(70), host="r9"),
            ray_node("worker-rebooted-w7x2k", "b", 80),
            ray_job("worker-rebooted", 0, "Failed", "FAILED", 100),
        ],
        [("NODE_FAIL", "hardware", 0, 70, 16)],
    ),
    "ray-preempted": (
        [
            *(ray_node("ray-preempted-w7x2k", name, 0, killed(105), deleted=100) for name in ("head", "a")),
            submitter("ray-preempted", 20, exited(20, 104, 0), deleted=100),
            stop("RayJob", "ray-preempted", 100),
        ],
        [("PREEMPTED", "scheduler", 0, 104, 8)],
    ),
    "sidecar-mode": (
        in_sidecar_mode("sidecar-mode-w7x2k", exited(5, 100, 0)),
        [("COMPLETED", None, 0, 100, 8)],
    ),
    "sidecar-fails": (
        in_sidecar_mode("sidecar-fails-w7x2k", exited(5, 100)),
        [("FAILED", "unknown", 0, 100, 8)],
    ),
    "cluster-unseen": (
        [
            submitter("cluster-unseen", 20, exited(20, 103, 0)),
            ray_job("cluster-unseen", 0, "Complete", "SUCCEEDED", 100),
        ],
        [("COMPLETED", None, 20, 100, None)],
    ),
    "own-submitter": (
        [
            *(ray_node("own-submitter-raycluster-w7x2k", name, -9) for name in ("head", "a")),
            pod("own-submitter-0", 0, exited(0, 100, 0), gpus=0),
            OWN_SUBMITTER := job("own-submitter", "Complete", 102),
        ],
        [("COMPLETED", None, -9, 100, 8)],
    ),
    "ray-train": ([ray_node("ray-train", name) for name in ("head", "a")], running_with(8)),
}
OWN_SUBMITTER["metadata"]["labels"] = {"ray.io/originated-from-crd": "RayJob"}
