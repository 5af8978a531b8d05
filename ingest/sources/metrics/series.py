"""What a series' labels mean: which host, which GPU, and which of our metrics."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from gpuledger.models.fleet.pci import normalise_pci
from gpuledger.models.rules.metric_names import CONDITION_STATUSES, Metric, metrics_by_name

Labels = Mapping[str, str]

SIGHTING = "sighting"
_HOST_LABELS = ("node", "kubernetes_node", "Hostname", "hostname", "host", "instance")
_SCRAPER_LABELS = ("job", "prometheus_replica", "replica", "__replica__")
_STATUSES = {status.lower(): float(number) for number, status in enumerate(CONDITION_STATUSES)}
# Only these series of a metric matter, as (label, pattern). Python and PromQL read the patterns alike.
SERIES_WANTED = {
    "exporter_up": ("job", "(?i).*(dcgm|gpu-exporter|gpu-metrics).*"),
    "node_gpus": ("resource", "nvidia_com_gpu"),
    "pod_gpus": ("resource", "nvidia_com_gpu"),
    "pod_finished": ("phase", "Succeeded|Failed"),
}


class BadSeries(ValueError):
    """The message is the reason for rejecting its samples."""


@dataclass(frozen=True)
class Labelling:
    host_label: str | None = None
    host: str | None = None  # for series that name none


class Series(NamedTuple):
    cluster: str | None
    host: str | None
    gpu_uuid: str | None
    gpu: str | None
    pci: str | None
    metric: str
    detail: str | None
    scraper: str | None


class Target(NamedTuple):
    """A series of ours that samples go to, and what a one or a zero is stored as, if it is stored."""

    series: Series
    recode: tuple[float | None, float | None] | None = None


def targets_of(labels: Labels, labelling: Labelling) -> list[Target]:
    """Labels that change under a GPU (job, pod, driver, Xid text, MIG instance) start no new series."""
    if "__name__" not in labels:
        raise BadSeries("the series has no name; query the bare metric, as in DCGM_FI_DEV_XID_ERRORS[1d]")
    metric = metrics_by_name().get(labels["__name__"])
    if metric is None or not _is_wanted(metric, labels):
        return []
    scraper = "/".join(labels[name] for name in _SCRAPER_LABELS if labels.get(name)) or None
    cluster, name = labels.get("cluster") or None, metric.metric
    if metric.exporter == "kube":
        return _kube_targets(Series(cluster, None, None, None, None, name, None, scraper), labels)
    host = _host(labels, labelling)
    if not host:
        raise BadSeries("no label names the host; pass --host, or --map host=LABEL")
    if name == "exporter_up" and re.fullmatch(r"[\d.]+:\d+|\[.*", host):
        # A pod's address matches no GPU's host, and would count as a host of its own.
        return []
    if metric.exporter not in ("dcgm", "agent"):
        return [Target(Series(cluster, host, None, None, None, name, None, scraper))]
    uuid, pci = _first(labels, "UUID", "uuid", "gpu_uuid"), normalise_pci(labels.get("pci_bus_id", ""))
    gpu = (cluster, host, uuid, _first(labels, "gpu"), pci)
    if metric.exporter == "agent":
        return [Target(Series(*gpu, name, _first(labels, "reason"), scraper))]
    return [
        Target(Series(*gpu, name, _first(labels, "nvlink", "link"), scraper)),
        Target(Series(*gpu, SIGHTING, _sighting_detail(labels), scraper)),
    ]


def _host(labels: Labels, labelling: Labelling) -> str | None:
    """Exporters that all call themselves localhost would merge into one host, so that name comes last."""
    names = (labelling.host_label or "", *_HOST_LABELS)
    for name in names:
        if name in labels and (host := _first(labels, name)) and host.partition(":")[0] != "localhost":
            return host
    return labelling.host or _first(labels, *names)


def _is_wanted(metric: Metric, labels: Labels) -> bool:
    label, pattern = SERIES_WANTED.get(metric.metric, ("", ""))
    return not label or bool(re.fullmatch(pattern, labels.get(label, "")))


def _kube_targets(series: Series, labels: Labels) -> list[Target]:
    if series.metric == "pod_finished":
        return [Target(series._replace(detail=_pod(labels)), recode=(1, None))]
    series = series._replace(host=_first(labels, "exported_node", "node"))
    if series.metric == "pod_gpus":
        container = _first(labels, "exported_container", "container") or ""
        pod = _pod(labels)
        # A pod that is still pending has no node.
        return [Target(series._replace(detail=f"{pod}/{container}"))] if series.host and pod else []
    if not series.host:
        raise BadSeries("the series has no `node` label")
    if series.metric != "node_condition":
        return [Target(series)]
    condition, status = labels.get("condition"), labels.get("status", "").lower()
    if not condition or status not in _STATUSES:
        raise BadSeries("a node condition needs the labels `condition` and `status`")
    targets = [Target(series._replace(detail=condition), recode=(_STATUSES[status], None))]
    if condition == "Ready":
        # An export may hold only the series for `true`, whose zero then says that the node is down.
        recode = (1, 0) if status == "true" else (0, None)
        targets.append(Target(series._replace(metric="node_ready"), recode))
    return targets


def _sighting_detail(labels: Labels) -> str:
    pod = _pod(labels)
    detail = {
        "model": _first(labels, "modelName", "model_name"),
        "driver": _first(labels, "DCGM_FI_DRIVER_VERSION"),
        "job": _first(labels, "hpc_job"),
        # On an idle GPU, `pod` can be what Prometheus added: the exporter's own.
        "pod": None if pod and re.search("dcgm-exporter|gpuledger-agent", pod) else pod,
    }
    return msgspec.json.encode({name: value for name, value in detail.items() if value}).decode()


def _pod(labels: Labels) -> str | None:
    name = _first(labels, "exported_pod", "pod_name", "pod")
    namespace = _first(labels, "exported_namespace", "pod_namespace", "namespace") or "default"
    return f"{namespace}/{name}" if name else None


def _first(labels: Labels, *names: str) -> str | None:
    """DCGM spells a blank text as `<<<NULL>>>` and the like."""
    for name in names:
        if (value := labels.get(name)) and not value.startswith("<<<"):
            return value
    return None
