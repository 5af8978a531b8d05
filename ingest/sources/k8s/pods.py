"""A Pod as one row, and the signs in it of a bad end."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from gpuledger.ingest.sources.k8s.objects import (
    MESSAGE_KEPT,
    Condition,
    ContainerStatus,
    Pod,
    Stage,
    gpus_in,
    identity,
    latest,
    real,
)
from gpuledger.ingest.sources.k8s.workloads import SERVICES, controller_of, workload_columns

FINISHED = ("Succeeded", "Failed")
CANNOT_START = frozenset(
    {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
    | {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"}
)
# A node's clock and the API server's may disagree by this much.
CLOCK_SLACK = timedelta(seconds=5)


def pod_row(pod: Pod) -> dict[str, Any]:
    metadata, status = pod.metadata, pod.status
    owner = controller_of(metadata)
    is_service = bool(owner and owner.kind in SERVICES)
    named = owner if owner and not is_service else metadata
    stages = [stage for each in _all_containers(pod) for stage in _stages(each)]
    changed_at = latest(
        [
            metadata.creation_timestamp,
            status.start_time,
            *(each.last_transition_time for each in status.conditions),
            *(time for stage in stages for time in (stage.started_at, stage.finished_at)),
        ]
    )
    row = {
        **identity(metadata, changed_at, _deletion_asked_at(pod)),
        **workload_columns(metadata.namespace, named.name, named.uid, metadata.labels, pod.spec),
    }
    scheduled = _condition(pod, "PodScheduled")
    placed_at = real(scheduled.last_transition_time if scheduled else None) or real(status.start_time)
    return row | {
        "host": pod.spec.node_name or None,
        "pod": f"{metadata.namespace}/{metadata.name}",
        "owner_uid": owner.uid if owner else None,
        "role": "service" if is_service and row["gpus"] == 0 else "job",
        "time_limit_seconds": pod.spec.active_deadline_seconds,
        "phase": status.phase,
        "restarts": sum(each.restart_count for each in _deciding_containers(pod)),
        "has_run": any(
            real(stage.started_at) for each in status.container_statuses for stage in _stages(each)
        ),
        "placed_at": (placed_at or row["created_at"]) if pod.spec.node_name else None,
        "finished_at": (_stopped_at(pod) or changed_at) if status.phase in FINISHED else None,
    }


def pod_signs(pod: Pod, row: dict[str, Any]) -> list[dict[str, Any]]:
    signs = [*_pod_signs(pod, row), *_container_signs(pod, row)]
    return [{"uid": row["uid"], **sign} for sign in signs]


def _sign(origin: str, at: datetime | None, reason: str, message: str = "", **more: Any) -> dict[str, Any]:
    return {"origin": origin, "occurred_at": at, "reason": reason, "message": message or None, **more}


def _pod_signs(pod: Pod, row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    status, finished_at, asked_at = pod.status, row["finished_at"], _deletion_asked_at(pod)
    if status.reason and (status.phase == "Failed" or status.reason == "NodeLost"):
        yield _sign("status", finished_at or row["stamped_at"], status.reason, status.message[:MESSAGE_KEPT])
    elif status.phase == "Failed":
        yield _sign("status", finished_at, "Failed")
    # Removing a pod that has already finished is only tidying up.
    if asked_at and (finished_at is None or asked_at < finished_at):
        yield _sign("deletion", asked_at, "Deleted")
    target = _condition(pod, "DisruptionTarget")
    # Until the pod is on its way out, the disruption may still be called off.
    if not (target and target.status == "True" and (asked_at or finished_at)):
        return
    at = real(target.last_transition_time) or row["stamped_at"]
    if finished_at is None or at <= finished_at + CLOCK_SLACK or target.reason == "TerminationByKubelet":
        yield _sign("disruption", at, target.reason, target.message[:MESSAGE_KEPT])
        if target.reason == "DeletionByTaintManager" and (lost_at := _unreachable_since(pod)):
            yield _sign(
                "disruption", lost_at, "NodeNotReady", f"{target.reason}: {target.message[:MESSAGE_KEPT]}"
            )


def _unreachable_since(pod: Pod) -> datetime | None:
    """The node controller marks a lost node's pods unready, and leaves their containers as they were."""
    ready, containers = _condition(pod, "Ready"), pod.status.container_statuses
    if ready and ready.status == "False" and not ready.reason and containers:
        return real(ready.last_transition_time) if all(each.ready for each in containers) else None
    return None


def _container_signs(pod: Pod, row: dict[str, Any]) -> Iterator[dict[str, Any]]:
    deciding = {each.name for each in _deciding_containers(pod)}
    sidecars = _sidecars(pod)
    for each in _all_containers(pod):
        waiting, current, last = each.state.waiting, each.state.terminated, each.last_state.terminated
        if waiting and waiting.reason in CANNOT_START:
            at = row["placed_at"] or row["created_at"]
            yield _sign("waiting", at, waiting.reason, waiting.message[:MESSAGE_KEPT], container=each.name)
        exits = []
        if each.name in deciding or (pod.status.phase == "Failed" and each.name not in sidecars):
            exits.append((current, each.restart_count))
        if each.name in deciding and last != current:
            # The count goes up only once the next run has started.
            exits.append((last, each.restart_count if waiting else each.restart_count - 1))
        for stage, run in exits:
            if stage and run >= 0 and (stage.exit_code or stage.reason == "OOMKilled"):
                at = real(stage.finished_at) or row["finished_at"] or row["stamped_at"]
                sign = _sign("exit", at, stage.reason or "Error", stage.message, exit_code=stage.exit_code)
                yield sign | {"container": each.name, "run": run}


def _all_containers(pod: Pod) -> list[ContainerStatus]:
    return pod.status.init_container_statuses + pod.status.container_statuses


def _sidecars(pod: Pod) -> set[str]:
    return {each.name for each in pod.spec.init_containers if each.restart_policy == "Always"}


def _deciding_containers(pod: Pod) -> list[ContainerStatus]:
    """A log shipper that restarts beside the GPU container does not fail the job."""
    helpers = {each.name for each in pod.spec.containers if not gpus_in(each.resources.limits)}
    ignored = _sidecars(pod) | (helpers if len(helpers) < len(pod.spec.containers) else set())
    return [each for each in _all_containers(pod) if each.name not in ignored]


def _stages(container: ContainerStatus) -> list[Stage]:
    stages = (container.state.running, container.state.terminated, container.last_state.terminated)
    return [stage for stage in stages if stage]


def _stopped_at(pod: Pod) -> datetime | None:
    """None unless its containers say so; those on a lost node still claim to run."""
    if any(each.state.running for each in _all_containers(pod)):
        return None
    ends = [real(each.state.terminated.finished_at) for each in _all_containers(pod) if each.state.terminated]
    return latest(ends) if all(ends) else None


def _deletion_asked_at(pod: Pod) -> datetime | None:
    deadline = real(pod.metadata.deletion_timestamp)
    return (
        real(deadline - timedelta(seconds=pod.metadata.deletion_grace_period_seconds)) if deadline else None
    )


def _condition(pod: Pod, name: str) -> Condition | None:
    return next((each for each in pod.status.conditions if each.type == name), None)
