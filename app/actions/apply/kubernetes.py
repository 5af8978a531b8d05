"""Taints and labels Kubernetes nodes, and annotates pods. Only our own keys are ever written or removed."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import urllib3
from kubernetes import client

from gpuledger.app.actions.apply import Node
from gpuledger.ingest.sources.k8s.client import Expired, Resource, api_client
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.exports.kubernetes import EFFECT, KEY
from gpuledger.models.settings.hooks import CheckpointSettings
from gpuledger.models.settings.kubernetes import KubernetesSource
from gpuledger.queries.advice.moves import Stay
from gpuledger.queries.ledger import Ledger

TRIES = 4
CHECKPOINT_KEY = "gpuledger.io/checkpoint"
_CONFLICT = 409


class Kubernetes:
    def __init__(self, source: KubernetesSource, ledger: Ledger) -> None:
        self.name = source.name
        self.cluster = source.cluster or _cluster_read_from(source, ledger)
        self._api = api_client(source)
        self._core = client.CoreV1Api(self._api)
        self._timeout = source.timeout.total_seconds()

    def nodes(self) -> dict[str, Node]:
        try:
            pages = Resource(self._api, "Node", self._timeout).pages()
            return {item["metadata"]["name"]: _node(item) for _, items in pages for item in items}
        except Expired:
            raise Refusal("The list of nodes expired while it was being read. Run again.") from None

    def exclusion_warning(self) -> None:
        return None

    def exclude(self, entry: Entry) -> None:
        self._mark(entry.host, entry.rule)

    def release(self, host: str) -> None:
        self._mark(host, None)

    def why_in_use(self, host: str) -> str | None:
        with _asking("get on nodes"):
            node = self._read(host)
        if not any(taint["key"] == KEY for taint in _taints(node)):
            return "Someone else changed it meanwhile"
        if node["spec"].get("unschedulable"):
            return "It is cordoned, so someone else may be at work on it"
        pods = (name for name, pod in self._pods_on(host).items() if not _belongs_to_its_node(pod))
        return next((f"It waits for pod {name}" for name in pods), None)

    def is_running(self, stay: Stay) -> bool:
        return bool(stay.pods.keys() & self._pods_on(stay.host).keys())

    def checkpoint_way(self, settings: CheckpointSettings) -> str | None:
        return f"the annotation {CHECKPOINT_KEY}" if settings.annotate else None

    def ask_to_checkpoint(self, stay: Stay, settings: CheckpointSettings) -> None:
        """Every pod of the job gets the same time, since the one that saves may be on another host."""
        asked = {CHECKPOINT_KEY: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}
        for host in sorted(set(stay.pods.values())):
            for name, pod in self._pods_on(host).items():
                if stay.pods.get(name) == host:
                    with _asking("patch on pods"):
                        self._core.patch_namespaced_pod(
                            pod.metadata.name,
                            pod.metadata.namespace,
                            {"metadata": {"uid": pod.metadata.uid, "annotations": asked}},
                            field_manager="gpuledger",
                            _content_type="application/merge-patch+json",
                            _request_timeout=self._timeout,
                        )

    def _pods_on(self, host: str) -> dict[str, Any]:
        """Those that have not ended, by namespace and name."""
        selector = f"spec.nodeName={host},status.phase!=Succeeded,status.phase!=Failed"
        with _asking("list on pods"):
            pods = self._core.list_pod_for_all_namespaces(
                field_selector=selector, _request_timeout=self._timeout
            )
        return {f"{pod.metadata.namespace}/{pod.metadata.name}": pod for pod in pods.items}

    def _read(self, host: str) -> Any:
        return self._api.sanitize_for_serialization(
            self._core.read_node(host, _request_timeout=self._timeout)
        )

    def _mark(self, host: str, rule: str | None) -> None:
        """Set or clear our label and taint. Returns why not, if the node was left alone.

        Taints are replaced as a whole, so the patch names the version that it was made from.
        """
        own = [{"key": KEY, "value": rule, "effect": EFFECT}] if rule else []
        with _asking("get and patch on nodes"):
            for tries_left in reversed(range(TRIES)):
                node = self._read(host)
                others = [taint for taint in _taints(node) if taint["key"] != KEY]
                patch = {
                    "metadata": {
                        "resourceVersion": node["metadata"]["resourceVersion"],
                        "labels": {KEY: rule},
                    },
                    "spec": {"taints": others + own},
                }
                try:
                    self._core.patch_node(
                        host,
                        patch,
                        field_manager="gpuledger",
                        _content_type="application/merge-patch+json",
                        _request_timeout=self._timeout,
                    )
                    return
                except client.ApiException as error:
                    if error.status != _CONFLICT or not tries_left:
                        raise


@contextmanager
def _asking(rights: str) -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        fix = f"Allow {rights}" if error.status == 403 else "Run again"
        raise Refusal(f"The API server answered HTTP {error.status}. {fix}.") from None
    except (urllib3.exceptions.HTTPError, OSError):
        raise Refusal("The API server did not answer. Check it, and run again.") from None


def _belongs_to_its_node(pod: Any) -> bool:
    """A DaemonSet's pod and a static one never leave."""
    return any(owner.kind in ("DaemonSet", "Node") for owner in pod.metadata.owner_references or ())


def _cluster_read_from(source: KubernetesSource, ledger: Ledger) -> str:
    rows = ledger.rows("select distinct cluster from schedulers where source = $name", name=source.name)
    if len(rows) != 1:
        raise Refusal("It is not known which cluster this is. Run `gpuledger sync`, or give it a `cluster`.")
    return str(rows[0]["cluster"])


def _taints(node: Any) -> list[Any]:
    return (node.get("spec") or {}).get("taints") or []


def _node(node: Any) -> Node:
    label = (node["metadata"].get("labels") or {}).get(KEY)
    taint = next((each.get("value", "") for each in _taints(node) if each["key"] == KEY), None)
    marks = [label is not None, taint is not None]
    return Node(is_ours=any(marks), is_half_marked=any(marks) and not all(marks), rule=taint or label)
