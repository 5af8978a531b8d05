"""Made-up Kubernetes objects. Times are seconds after T0."""

import json
from itertools import count

from tests.support import T0, at

_versions = count(1)


def stamp(seconds):
    return at(seconds=seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(row):
    return tuple(int((value - T0).total_seconds()) if hasattr(value, "tzinfo") else value for value in row)


def metadata(name, created, **more):
    version = str(next(_versions))
    return {
        "name": name,
        "uid": f"uid-{name}",
        "resourceVersion": version,
        "creationTimestamp": stamp(created),
        **more,
    }


def condition(kind, status, since, reason="", **more):
    return {"type": kind, "status": status, "lastTransitionTime": stamp(since), "reason": reason, **more}


def running(since):
    return {"running": {"startedAt": stamp(since)}}


def exited(start, end, code=1, reason="Error", message=""):
    times = {"startedAt": "1970-01-01T00:00:00Z" if start is None else stamp(start), "finishedAt": stamp(end)}
    return {"terminated": {**times, "exitCode": code, "reason": reason, "message": message}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def pod(name, created=0, state=None, *, host="h1", owner=None, labels=None, namespace="team", **more):
    """A pod named `job-1` belongs to the Job `job`."""
    state = running(created) if state is None else state
    kind, owner_name = owner or ("Job", name.rpartition("-")[0])
    meta = metadata(name, created, namespace=namespace, labels=labels or {})
    if owner_name:
        meta["ownerReferences"] = [
            {"kind": kind, "name": owner_name, "uid": f"uid-{owner_name}", "controller": True}
        ]
    if "deleted" in more:
        meta |= {"deletionTimestamp": stamp(more["deleted"] + 30), "deletionGracePeriodSeconds": 30}
    conditions = [condition("PodScheduled", "True", created)]
    if "disrupted" in more:
        conditions.append(condition("DisruptionTarget", "True", *more["disrupted"]))
    phase = "Running" if "running" in state or "last" in more else "Pending"
    if "terminated" in state:
        phase = "Failed" if state["terminated"]["exitCode"] else "Succeeded"
    container = {"name": "train", "resources": {"limits": {"nvidia.com/gpu": str(more.get("gpus", 8))}}}
    container["env"] = [{"name": "API_KEY", "value": "hunter2"}]
    status = {
        "name": "train",
        "state": state,
        "lastState": more.get("last", {}),
        "restartCount": more.get("restarts", 0),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": meta,
        "spec": {"nodeName": host, "containers": [container, {"name": "logs"}]},
        "status": {
            "phase": phase,
            "conditions": conditions,
            "containerStatuses": [status, *more.get("beside", [])],
            **more.get("status", {}),
        },
    }


def job(name, outcome, ended, reason="", failed=0):
    template = {"spec": {"containers": [{"name": "train", "resources": {"limits": {"nvidia.com/gpu": "8"}}}]}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(name, 0, namespace="team"),
        "spec": {"template": template},
        "status": {
            "startTime": stamp(0),
            "failed": failed,
            "conditions": [condition(outcome, "True", ended, reason)],
        },
    }


def node(name, heartbeat, *conditions, ready=("True", -9000), taints=(), cordoned=False, boot="a", **more):
    taints = [{"key": key, "effect": effect} for key, effect in taints]
    is_ready = condition("Ready", *ready, lastHeartbeatTime=stamp(heartbeat))
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata(name, more.get("created", -9000), labels=more.get("labels", {})),
        "spec": {"taints": taints, "unschedulable": cordoned},
        "status": {
            "capacity": {"nvidia.com/gpu": str(more.get("gpus", 8))},
            "conditions": [is_ready, *conditions],
            "nodeInfo": {"bootID": boot},
        },
    }


def deleted(content):
    return {"type": "DELETED", "object": content}


def stream(objects):
    return "\n".join(
        json.dumps(each if "object" in each else {"type": "MODIFIED", "object": each}) for each in objects
    )
