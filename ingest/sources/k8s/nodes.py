"""A Node as one row."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from gpuledger.ingest.sources.k8s.node_gpus import gpu_columns
from gpuledger.ingest.sources.k8s.objects import (
    MESSAGE_KEPT,
    Condition,
    Node,
    Taint,
    first_label,
    identity,
    latest,
    real,
)
from gpuledger.models.exports.kubernetes import KEY as OUR_TAINT
from gpuledger.models.rules.node_conditions import is_recognised, judge_condition
from gpuledger.models.rules.node_taints import judge_taint

CORDON_TAINT = "node.kubernetes.io/unschedulable"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
FINDINGS_KEPT = 16
# NVSentinel lists all of a check's findings in one message, each ending in its recommended action.
_FINDING = re.compile(r"(Recommended Action=\w+;)")
_FINDING_KIND = re.compile(r"ErrorCode:\S+|Action=\w+|XID \d+")
POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "nodepool",
    "pool",
)
MODEL_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "amd.com/gpu.product-name")


def node_row(node: Node, placement_taints: Sequence[str]) -> dict[str, Any]:
    labels, conditions = node.metadata.labels, node.status.conditions
    ready = next((each for each in conditions if each.type == "Ready"), None)
    stamps = [time for each in conditions for time in (each.last_transition_time, each.last_heartbeat_time)]
    holds = [*_cordons(node), *_other_holds(node, _blocking_taints(node, placement_taints))]
    stamps += [node.metadata.deletion_timestamp, *(taint.time_added for taint in node.spec.taints)]
    return {
        **identity(node.metadata, *stamps),
        **gpu_columns(node),
        "host": node.metadata.name,
        "model": first_label(labels, MODEL_LABELS),
        "pool": first_label(labels, POOL_LABELS),
        "domain": labels.get("nvidia.com/gpu.clique") or None,
        "boot_id": node.status.node_info.boot_id or None,
        "system_uuid": node.status.node_info.system_uuid.lower() or None,
        "provider_id": node.spec.provider_id or None,
        "driver": _driver(labels),
        "is_down": judge_condition(ready.type, ready.status) == "down" if ready else None,
        "ready_changed_at": real(ready.last_transition_time) if ready else None,
        "ready_reason": _described(ready, ready.message) if ready else None,
        "holds": json.dumps(holds, default=datetime.isoformat),
        "conditions": json.dumps(list(_bad_conditions(conditions)), default=datetime.isoformat),
        "unchecked": json.dumps(sorted(each.type for each in conditions if _is_unchecked(each))),
    }


def unrecognised_in(node: Node, placement_taints: Sequence[str]) -> Iterator[dict[str, str]]:
    for each in node.status.conditions:
        if not is_recognised(each.type, each.status, each.reason):
            yield {"subject": "node condition", "wording": f"{each.type}={each.status}"}
    for taint in _blocking_taints(node, placement_taints):
        if judge_taint(taint.key, taint.value) is None:
            yield {"subject": "node taint", "wording": f"{taint.key}:{taint.effect}"}


def _blocking_taints(node: Node, placement_taints: Sequence[str]) -> list[Taint]:
    return [
        taint
        for taint in node.spec.taints
        if taint.effect in ("NoSchedule", "NoExecute")
        and judge_taint(taint.key) != "ignored"
        and not any(fnmatchcase(taint.key, pattern) for pattern in placement_taints)
    ]


def _driver(labels: dict[str, str]) -> str | None:
    parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    return labels.get("nvidia.com/cuda.driver-version.full") or ".".join(filter(None, parts)) or None


def _hold(key: str, text: str, since: datetime | None, is_certain: bool = True) -> dict[str, Any]:
    """A hold that `is_certain` takes the node out. Another does only if it is seen to be added."""
    return {"key": key, "text": text, "since": since, "is_certain": is_certain}


def _cordons(node: Node) -> Iterator[dict[str, Any]]:
    if not node.spec.unschedulable:
        return
    labels = node.metadata.labels
    added_at = latest(taint.time_added for taint in node.spec.taints if taint.key == CORDON_TAINT)
    since = added_at or _written_at(node, "f:unschedulable")
    why = next((value for name, value in sorted(labels.items()) if name.endswith("cordon-reason")), None)
    yield _hold(CORDON_TAINT, f"cordoned: {why}" if why else "cordoned", since)
    step = labels.get("nvidia.com/gpu-driver-upgrade-state", "")
    if step == "upgrade-failed":
        yield _hold("(driver upgrade failed)", "GPU driver upgrade failed", since)
    # A node can wait weeks for its turn, and be cordoned meanwhile for anything.
    elif step.endswith("-required") and step != "upgrade-required":
        yield _hold("(driver upgrade)", "GPU driver upgrade", since)


def _other_holds(node: Node, taints: list[Taint]) -> Iterator[dict[str, Any]]:
    for taint in taints:
        name = f"{taint.key}={taint.value}" if taint.value else taint.key
        text = f"gpuledger:{taint.value}" if taint.key == OUR_TAINT else f"taint {name}:{taint.effect}"
        since = _added_at(taint) or _written_at(node, "f:taints")
        yield _hold(taint.key, text, since, judge_taint(taint.key, taint.value) is not None)
    if deleted_at := real(node.metadata.deletion_timestamp):
        yield _hold("(deletion)", "being deleted", deleted_at)


def _added_at(taint: Taint) -> datetime | None:
    if taint.key == AUTOSCALER_TAINT and re.fullmatch(r"[0-9]{10}", taint.value):
        return real(datetime.fromtimestamp(int(taint.value), UTC))
    return real(taint.time_added)


def _written_at(node: Node, spec_field: str) -> datetime | None:
    return latest(
        manager.time
        for manager in node.metadata.managed_fields
        if isinstance(spec := manager.fields_v1.get("f:spec"), dict) and spec_field in spec
    )


def _bad_conditions(conditions: list[Condition]) -> Iterator[dict[str, Any]]:
    """Those in their bad status. What each means is decided when deriving."""
    for each in sorted(conditions, key=lambda condition: condition.type):
        if judge_condition(each.type, each.status, each.reason, each.message[:MESSAGE_KEPT]) not in (
            None,
            "down",
        ):
            for finding in _findings(each.message):
                yield {"text": _described(each, finding), "since": real(each.last_transition_time)}


def _is_unchecked(condition: Condition) -> bool:
    return condition.status == "Unknown" and not is_recognised(condition.type, condition.status)


def _findings(message: str) -> list[str]:
    """The first of each kind, so that eight GPUs' harmless ones do not crowd out a fault."""
    *parts, rest = _FINDING.split(message)
    kinds: dict[tuple[str, ...], str] = {}
    for text, action in zip(parts[::2], parts[1::2], strict=True):
        finding = text.lstrip()[: MESSAGE_KEPT - len(action)] + action
        kinds.setdefault(tuple(_FINDING_KIND.findall(finding)), finding)
    return list(kinds.values())[:FINDINGS_KEPT] or [rest]


def _described(condition: Condition, message: str) -> str:
    return ": ".join(filter(None, (condition.type, condition.reason, message[:MESSAGE_KEPT])))
