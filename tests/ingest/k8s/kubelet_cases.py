"""What kubelets and reboots do to pods.

For each job: what was observed, and its attempts as (state, cause, start, end, GPUs).
"""

from tests.ingest.k8s.objects import exited, job, node, pod, running, waiting
from tests.ingest.k8s.workloads import (
    annotated,
    lost,
    shaped,
)

NOISY = {"name": "logs", "restartCount": 3, "state": running(9), "lastState": exited(5, 8)}
CLASS = "deviceclass.resource.kubernetes.io/"
CLAIMS = [{"name": "devices", "resourceClaimTemplateName": "some"}]
SHUTDOWN = {"reason": "Terminated", "message": "Pod was terminated in response to imminent node shutdown."}


def killed(at, since=0):
    return exited(since, at, 143)


def rebooted(at):
    return exited(0, at, 255, "Unknown")


def new_boot(name, at, **more):
    return [node(name, 0, **more), node(name, at, ready=("True", at), boot="b", **more)]


def down(name, at, back=None):
    views = [node(name, 0), node(name, at - 45, ready=("Unknown", at, "NodeStatusUnknown"))]
    return views + ([node(name, back, ready=("True", back), boot="b")] if back else [])


def crashing(name, *ends):
    starts = [0, *(end + 10 for end in ends)]
    return [
        pod(name, 0, running(end + 10), last=exited(starts[run], end), restarts=run + 1)
        for run, end in enumerate(ends)
    ]


def running_with(gpus):
    return [("RUNNING", None, 0, None, gpus)]


def claiming(name):
    content = shaped(pod(name, beside=[NOISY]), limits={}, resourceClaims=CLAIMS)
    content["spec"]["containers"][0]["resources"] = {"claims": [{"name": "devices"}]}
    content["spec"]["containers"].reverse()
    return content


CONTAINERS = {
    "lost": (
        [shaped(pod("lost-0", 0, lost(), last=lost("deleted"), restarts=1), policy="Never", unready=90)],
        [("UNEXPLAINED", "unknown", 0, 90, 8)],
    ),
    "lost-and-restarted": (
        [
            shaped(
                pod("lost-and-restarted-0", 0, waiting("ContainerCreating"), last=lost(), restarts=1),
                unready=90,
            ),
            pod("lost-and-restarted-0", 0, running(95), last=lost(), restarts=1),
        ],
        [("UNEXPLAINED", "unknown", 0, 90, 8), ("RUNNING", None, 90, None, 8)],
    ),
    "lost-on-deletion": (
        [shaped(pod("lost-on-deletion-0", 0, lost(), last=lost("deleted"), deleted=80), unready=90)],
        [("CANCELLED", None, 0, 90, 8)],
    ),
    "lost-peer": (
        [
            pod("lost-peer-0", 0, exited(0, 80)),
            shaped(pod("lost-peer-1", 0, lost(), restarts=1), policy="Never", unready=90),
        ],
        [("UNEXPLAINED", "unknown", 0, 80, 16)],
    ),
    "backoff": (
        [
            pod("backoff-0", 0, running(200), last=exited(0, 50), restarts=1),
            pod("backoff-0", 0, killed(205, 200), last=exited(0, 50), restarts=1, deleted=201),
        ],
        [("FAILED", "unknown", 0, 50, 8)],
    ),
    "deleted-later": (
        [pod("deleted-later-0", 0, killed(505, 60), last=exited(0, 50), restarts=1, deleted=500)],
        [("FAILED", "unknown", 0, 50, 8), ("CANCELLED", None, 50, 505, 8)],
    ),
    "helper-without-gpus": ([pod("helper-without-gpus-0", gpus=0, beside=[NOISY])], running_with(0)),
    "helper-of-a-claim": ([claiming("helper-of-a-claim-0")], running_with(None)),
    "helper-lingers": (
        [
            pod(
                "helper-lingers-0",
                0,
                exited(0, 50, 0),
                deleted=90,
                beside=[{"name": "logs", "state": killed(95)}],
            )
        ],
        [("COMPLETED", None, 0, 95, 8)],
    ),
    "named-main": (
        [
            annotated(
                pod("named-main-0", 0, running(9), last=exited(5, 8), restarts=1, gpus=0),
                {"kubectl.kubernetes.io/default-container": "logs"},
            )
        ],
        running_with(0),
    ),
    "slow-to-die": (
        [pod("slow-to-die-0", 0, exited(0, 100)), pod("slow-to-die-1", 0, exited(0, 103, 137, "OOMKilled"))],
        [("OUT_OF_MEMORY", "user", 0, 103, 16)],
    ),
    "given-up": (
        [
            pod("given-up-0", 0, exited(0, 100)),
            pod("given-up-1", 0, exited(0, 120)),
            pod("given-up-2", 110, killed(125, 110), deleted=121),
            job("given-up", "Failed", 121, "BackoffLimitExceeded", failed=2),
        ],
        [("FAILED", "unknown", 0, 100, 16)],
    ),
    "odd-reason": (
        [
            pod(
                "odd-reason-0",
                0,
                killed(50),
                status={"reason": "Reclaimed"},
                owner=("Workflow", "odd-reason"),
            )
        ],
        [("UNEXPLAINED", "unknown", 0, 50, 8)],
    ),
}
GPU_COUNTS = {
    **{
        name: ([annotated(pod(f"{name}-0", gpus=asked), {key: value})], running_with(gpus))
        for name, key, value, asked, gpus in [
            ("fraction", "gpu-fraction", "0.5", 0, None),
            ("memory", "gpu-memory", "2000", 0, None),
            ("tflops", "tensor-fusion.ai/vram-request", "4Gi", 0, None),
            ("cdi", "cdi.k8s.io/devices", "nvidia.com/gpu=all", 0, None),
            ("hami", "hami.io/vgpu-devices-allocated", "GPU-0c1d,NVIDIA,3000,0:;", 1, None),
            ("none-allocated", "runai-allocated-gpus", "0.0", 0, 0),
            ("all-allocated", "runai-allocated-gpus", "8", 8, 8),
            ("only-words", "example.com/gpu-notes", "token hunter2", 0, 0),
        ]
    },
    "shared-replica": (
        [
            annotated(pod("shared-replica", gpus=0, owner=("ReplicaSet", "web")), {"gpu-fraction": ".25"}),
            pod("gpu-reservation-h1", gpus=1, namespace="kai-resource-reservation"),
        ],
        running_with(None),
    ),
    "class": ([shaped(pod("class-0"), limits={f"{CLASS}gpu.nvidia.com": "2"})], running_with(2)),
    "own-class": ([shaped(pod("own-class-0"), limits={f"{CLASS}h100": "2"})], running_with(None)),
    "renamed": ([shaped(pod("renamed-0"), limits={"nvidia.com/A100": "2"})], running_with(None)),
    "share": (
        [shaped(pod("share-0"), limits={"nvidia.com/gpu": 1, "nvidia.com/gpumem": "3k"})],
        running_with(None),
    ),
    "fabric": ([shaped(pod("fabric-0", gpus=4), resourceClaims=CLAIMS)], running_with(4)),
    "network": (
        [shaped(pod("network-0"), limits={"nvidia.com/gpu": 8, "nvidia.com/hostdev": 8})],
        running_with(8),
    ),
    "gke": (
        [shaped(pod("gke-0"), nodeSelector={"cloud.google.com/gke-gpu-partition-size": "1g.5gb"})],
        running_with(None),
    ),
    "single": (
        [pod("single-0", host="cut"), node("cut", 50, labels={"nvidia.com/gpu.product": "H100-MIG-1g.10gb"})],
        running_with(None),
    ),
    "cut-later": (
        [
            node("whole", -50, labels={"nvidia.com/gpu.product": "H100"}),
            pod("cut-later-0", 0, exited(0, 40, 0), host="whole"),
            node("whole", 9000, labels={"nvidia.com/gpu.product": "H100-SHARED"}),
        ],
        [("COMPLETED", None, 0, 40, 8)],
    ),
}
REBOOTS = {
    "noticed-late": (
        [pod("noticed-late-0", 0, exited(0, 100)), pod("noticed-late-1", 0, rebooted(700), host="r1")],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "noticed-soon": (
        [
            pod("noticed-soon-0", 0, exited(0, 100)),
            shaped(pod("noticed-soon-1", 0, rebooted(2000), host="r2"), unready=150),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "failed-before": (
        [
            pod("failed-before-0", 0, exited(0, 100)),
            shaped(pod("failed-before-1", 0, rebooted(700), host="r3"), unready=500),
        ],
        [("FAILED", "unknown", 0, 100, 16)],
    ),
    "both-restart": (
        [
            pod("both-restart-0", 0, running(110), last=exited(0, 100), restarts=1),
            pod("both-restart-1", 0, running(410), last=rebooted(400), restarts=1, host="r4"),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16), ("RUNNING", None, 100, None, 16)],
    ),
    "new-boot": (
        [
            *new_boot("r5", 400),
            pod("new-boot-0", 0, exited(0, 100)),
            shaped(pod("new-boot-1", 0, lost(), restarts=1, host="r5"), policy="Never", unready=405),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "refused-again": (
        [
            *new_boot("r10", 400),
            pod("refused-again-0", 0, exited(0, 100)),
            shaped(
                pod(
                    "refused-again-1",
                    0,
                    lost(),
                    last=lost("deleted"),
                    host="r10",
                    status={"reason": "UnexpectedAdmissionError"},
                ),
                policy="Never",
                unready=405,
            ),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "deleted-dead": (
        [
            pod("deleted-dead-0", 0, exited(0, 100)),
            pod("deleted-dead-1", 0, rebooted(400), host="r11", deleted=102),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "deleted-stuck": (
        [
            *down("r12", 145),
            pod("deleted-stuck-0", 0, exited(0, 100)),
            pod("deleted-stuck-1", host="r12", deleted=102),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "deleted-alive": (
        [
            *new_boot("r13", 200),
            pod("deleted-alive-0", 0, exited(0, 100)),
            pod("deleted-alive-1", 0, killed(110), host="r13", deleted=102),
        ],
        [("FAILED", "unknown", 0, 100, 16)],
    ),
    "deleted-by-owner": (
        [*down("r14", 145), pod("deleted-by-owner-0", 0, rebooted(400), host="r14", deleted=102)],
        [("CANCELLED", None, 0, 400, 8)],
    ),
    "crash-loop": (
        [
            *down("r15", 145, 400),
            *crashing("crash-loop-0", 100, 170, 260, 380, 700),
            pod("crash-loop-1", 0, running(410), last=rebooted(400), restarts=1, host="r15"),
        ],
        [
            ("NODE_FAIL", "hardware", 0, 100, 16),
            ("FAILED", "unknown", 100, 700, 16),
            ("RUNNING", None, 700, None, 16),
        ],
    ),
    "crashing-replacements": (
        [
            *(
                pod(f"crashing-replacements-{at}", at, exited(at, end))
                for at, end in ((0, 100), (110, 170), (190, 260))
            ),
            pod("crashing-replacements-1", 0, rebooted(400), host="r16"),
        ],
        [("NODE_FAIL", "hardware", 0, 100, 16)],
    ),
    "whole-again": (
        [
            *down("r17", 145),
            *crashing("whole-again-0", 100, 170, 380, 900),
            pod("whole-again-1", host="r17", deleted=445, disrupted=(445, "DeletionByTaintManager")),
            pod("whole-again-2", 446),
        ],
        [
            ("NODE_FAIL", "hardware", 0, 145, 16),
            ("FAILED", "unknown", 380, 900, 16),
            ("RUNNING", None, 900, None, 16),
        ],
    ),
    "watchdog": (
        [*down("r18", 145), pod("watchdog-0", 0, exited(0, 700, 134)), pod("watchdog-1", host="r18")],
        [("FAILED", "hardware", 0, 700, 16)],
    ),
    "own-255": (
        [*new_boot("r6", 400), pod("own-255-0", 0, exited(0, 100, 255), host="r6")],
        [("FAILED", "unknown", 0, 100, 8)],
    ),
    "shutdown": (
        [pod("shutdown-0", 0, exited(0, 100)), pod("shutdown-1", 0, killed(130), host="r7", status=SHUTDOWN)],
        [("EVICTED", "scheduler", 0, 130, 16)],
    ),
    "cordoned": (
        [node("r8", 0), *new_boot("r8", 400, cordoned=True), pod("cordoned-0", 0, rebooted(395), host="r8")],
        [("EVICTED", "scheduler", 0, 395, 8)],
    ),
}
