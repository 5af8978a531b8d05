"""Which job a pod belongs to, and a Job as one row."""

from typing import Any

from gpuledger.ingest.sources.k8s.objects import (
    MESSAGE_KEPT,
    Job,
    Metadata,
    Owner,
    PodSpec,
    first_label,
    gpus_in,
    identity,
    real,
)

SYSTEM_NAMESPACES = frozenset(
    {"kube-system", "gpu-operator", "nvidia-gpu-operator", "network-operator", "nvidia-network-operator"}
    | {"gke-managed-system", "nvsentinel"}
)
# These stay through a drain. A Node owns the mirror of a static pod.
NODE_AGENTS = ("DaemonSet", "Node")
# Replicas of a service do not fail together, so each is its own job.
SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet")
# Labels that tie together pods of several owners.
GROUP_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
)
USER_LABELS = ("gpuledger.io/user", "user", "owner")
QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "volcano.sh/queue-name", "kai.scheduler/queue")


def controller_of(metadata: Metadata) -> Owner | None:
    return next((owner for owner in metadata.owner_references if owner.controller), None)


def is_system(metadata: Metadata) -> bool:
    owner = controller_of(metadata)
    return bool(owner and owner.kind in NODE_AGENTS) or metadata.namespace in SYSTEM_NAMESPACES


def workload_columns(
    namespace: str, name: str, uid: str, labels: dict[str, str], spec: PodSpec
) -> dict[str, Any]:
    group = first_label(labels, GROUP_LABELS)
    return {
        "job_id": f"{namespace}/{group or name}",
        "workload_uid": labels.get("jobset.sigs.k8s.io/jobset-uid") if group else uid,
        "user": first_label(labels, USER_LABELS) or namespace,
        "queue": first_label(labels, QUEUE_LABELS),
        "gpus": _gpus(spec),
    }


def _gpus(spec: PodSpec) -> int | None:
    """None for claims and slices, which do not say how many boards they hold."""
    limits = [container.resources.limits for container in spec.containers]
    shares = any(name.startswith(("nvidia.com/mig-", "nvidia.com/gpu.")) for each in limits for name in each)
    return sum(map(gpus_in, limits)) or (None if shares or spec.resource_claims else 0)


def job_row(job: Job) -> dict[str, Any]:
    metadata, spec = job.metadata, job.spec
    held = {each.type: each for each in job.status.conditions if each.status == "True"}
    final = held.get("Failed") or held.get("Complete")
    # These come first, while the pods are still being stopped.
    verdict = held.get("FailureTarget") or held.get("SuccessCriteriaMet") or final
    labels = metadata.labels | spec.template.metadata.labels
    row = {
        **identity(metadata, job.status.start_time, *(each.last_transition_time for each in held.values())),
        **workload_columns(metadata.namespace, metadata.name, metadata.uid, labels, spec.template.spec),
        "parallelism": min(spec.parallelism, spec.completions or spec.parallelism),
        "failed_pods": job.status.failed,
        "time_limit_seconds": spec.active_deadline_seconds,
        "started_at": real(job.status.start_time),
        "finished_at": real(final.last_transition_time) if final else None,
    }
    if verdict:
        row |= {
            "outcome": "Failed" if verdict.type.startswith("Fail") else "Complete",
            "decided_at": real(verdict.last_transition_time) or row["stamped_at"],
            "reason": verdict.reason or None,
            "message": verdict.message[:MESSAGE_KEPT] or None,
        }
    return row
