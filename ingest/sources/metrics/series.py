"""What a series' labels mean: which host, which GPU, and which of our metrics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuledger.ingest.sources.metrics import probes
from gpuledger.models.fleet.pci import normalise_pci
from gpuledger.models.rules.dcgm_health import is_known_health
from gpuledger.models.rules.metric_names import CONDITION_STATUSES, Metric, is_unread_fault, metrics_by_name

Labels = Mapping[str, str]

SIGHTING = "sighting"
_HOST_LABELS = (
    *("node", "kubernetes_node", "k8s.node.name"),
    *("Hostname", "hostname", "host", "host.name", "instance"),
)
# How DCGM and its exporter spell a text that they do not have.
_BLANK_TEXTS = ("<<<", "SKIPPING DCGM VALUE", "ERROR - FAILED TO CONVERT")
# In another unit than their metric's other names, so they must not continue those series.
_OTHER_UNITS = {
    "DCGM_FI_DEV_GPU_UTIL_RATIO": "ratio",
    "DCGM_FI_DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL": "seconds",
}
# The exporter makes these up for each GPU that it once found, also for one that is lost.
_SYNTHETIC = ("health", "xid_count", "xid_total")
_SCRAPER_LABELS = ("job", "prometheus_replica", "replica", "__replica__")
_STATUSES = {status.lower(): float(number) for number, status in enumerate(CONDITION_STATUSES)}
# Only these series of a metric matter, as (label, pattern). Polars and PromQL read the patterns alike.
SERIES_WANTED = {
    "exporter_up": ("job", "(?i).*(dcgm|gpu-exporter|gpu-metrics).*"),
    **dict.fromkeys(("node_gpus", "node_allocatable"), ("resource", "nvidia_com_(gpu|gpu_shared|mig_.+)")),
    "node_taint": ("effect", "NoSchedule|NoExecute"),
    "pod_gpus": ("resource", "nvidia_com_gpu"),
    "pod_finished": ("phase", "Succeeded|Failed"),
}
# What tells one series of ours from another.
IDENTITY = ("cluster", "host", "gpu_uuid", "gpu", "pci", "metric", "detail", "scraper")
TARGET_TYPES: dict[str, Any] = {
    "series": pl.UInt32,
    **dict.fromkeys(IDENTITY, pl.String),
    # Whether a one and a zero are stored as these, or else the values themselves.
    "is_recoded": pl.Boolean,
    "one": pl.Float64,
    "zero": pl.Float64,
    # The reason for rejecting its samples.
    "problem": pl.String,
}
_NO_NAME = "the series has no name; query the bare metric, as in DCGM_FI_DEV_XID_ERRORS[1d]"
_NONE = pl.lit(None, pl.String)


class BadSeries(ValueError):
    """The message is the reason for rejecting its samples."""


@dataclass(frozen=True)
class Labelling:
    host_label: str | None = None
    host: str | None = None  # for series that name none


class _LabelSets:
    """The series of some metrics. A label becomes a column when it is asked for."""

    def __init__(self, metrics: Sequence[tuple[Metric, Mapping[int, Labels]]]) -> None:
        self._sets = [labels for _, sets in metrics for labels in sets.values()]
        self._names = set[str]().union(*self._sets)
        self._columns = {
            "series": pl.Series([key for _, sets in metrics for key in sets], dtype=pl.UInt32),
            "metric": pl.Series([metric.metric for metric, sets in metrics for _ in sets]),
        }

    def each(self, *names: str) -> list[pl.Expr]:
        """Those that some series has."""
        present = [name for name in names if name in self._names]
        for name in present:
            if f"={name}" not in self._columns:
                texts = (labels.get(name) for labels in self._sets)
                known = [text if text and not text.startswith(_BLANK_TEXTS) else None for text in texts]
                self._columns[f"={name}"] = pl.Series(known, dtype=pl.String)
        return [pl.col(f"={name}") for name in present]

    def first(self, *names: str) -> pl.Expr:
        return pl.coalesce(present) if (present := self.each(*names)) else _NONE

    def spellings(self, name: str) -> set[str]:
        return {labels.get(name, "") for labels in self._sets} if name in self._names else set()

    def targets(self, where: pl.Expr, **columns: pl.Expr) -> pl.LazyFrame:
        return pl.LazyFrame(self._columns).filter(where).select("series", **columns)


def targets_of(label_sets: Mapping[int, Labels], labelling: Labelling) -> pl.DataFrame:
    """The series of ours that the samples of each label set go to, under its key, as TARGET_TYPES.

    Labels that change under a GPU (job, pod, driver, Xid text, MIG instance) start no new series.
    """
    by_name: dict[str, dict[int, Labels]] = defaultdict(dict)
    for key, labels in label_sets.items():
        by_name[labels.get("__name__", "")][key] = labels
    nameless = {"series": list(by_name.pop("", ())), "problem": _NO_NAME}
    frames = [pl.LazyFrame(schema=TARGET_TYPES)]
    if nameless["series"]:
        frames.append(pl.LazyFrame(nameless, schema_overrides={"series": pl.UInt32}))
    # Each query costs a millisecond or two, so DCGM's many metrics, whose labels are alike, share one.
    alike: dict[str, list[tuple[Metric, dict[int, Labels]]]] = defaultdict(list)
    for name, sets in by_name.items():
        if metric := metrics_by_name().get(name):
            is_plain = metric.exporter == "dcgm" and metric.metric not in _SYNTHETIC
            alike["dcgm" if is_plain else metric.metric].append((metric, sets))
    for group in alike.values():
        frames += _targets(group[0][0], _LabelSets(group), labelling)
    return pl.concat(frames, how="diagonal", parallel=False).collect()


def _targets(metric: Metric, labels: _LabelSets, labelling: Labelling) -> Iterator[pl.LazyFrame]:
    is_wanted = pl.lit(True)
    if wanted := SERIES_WANTED.get(metric.metric):
        is_wanted = labels.first(wanted[0]).str.contains(f"^(?:{wanted[1]})$")
    series = {"cluster": labels.first("cluster"), "metric": pl.col("metric")}
    if parts := labels.each(*_SCRAPER_LABELS):
        series["scraper"] = pl.concat_str(parts, separator="/", ignore_nulls=True).replace("", None)
    if metric.exporter == "kube":
        yield from _kube_targets(metric.metric, labels, is_wanted, series)
        return
    host = _host(labels, labelling)
    series |= {
        "host": host,
        "problem": _if(host.is_null(), "no label names the host; pass --host, or --map host=LABEL"),
    }
    if metric.metric == "exporter_up":
        # A pod's address matches no GPU's host, and would count as a host of its own.
        is_wanted &= ~host.str.contains(r"^(?:[\d.]+:\d+$|\[)").fill_null(False)
    if metric.exporter == "probe":
        detail = pl.struct(labels.first(name).alias(name) for name in probes.LABELS).struct.json_encode()
        yield labels.targets(is_wanted, **series, gpu_uuid=labels.first("UUID"), detail=detail)
        return
    if metric.exporter not in ("dcgm", "agent"):
        yield labels.targets(is_wanted, **series)
        return
    series |= {"gpu_uuid": labels.first("UUID", "uuid", "gpu_uuid"), "gpu": labels.first("gpu")}
    if addresses := {text: normalise_pci(text) for text in labels.spellings("pci_bus_id")}:
        series["pci"] = labels.first("pci_bus_id").replace_strict(addresses, return_dtype=pl.String)
    if metric.exporter == "agent":
        yield labels.targets(is_wanted, **series, detail=labels.first("reason"))
        return
    yield labels.targets(is_wanted, **series, detail=_dcgm_detail(metric.metric, labels))
    sighting = series | {"metric": pl.lit(SIGHTING)}
    if metric.metric in _SYNTHETIC:
        sighting = {
            name: column for name, column in sighting.items() if name not in ("gpu_uuid", "gpu", "pci")
        }
    yield labels.targets(is_wanted, **sighting, detail=_sighting_detail(labels, "gpu" in sighting))


def unknown_fault(labels: Labels) -> tuple[str, str] | None:
    """The subject and wording for `doctor`, if no rule knows what this series means when it is not zero."""
    name = labels.get("__name__", "")
    if is_unread_fault(name):
        return "DCGM metric", name
    metric = metrics_by_name().get(name)
    if metric and metric.metric == "health":
        watch, code = labels.get("health_watch", ""), labels.get("health_error_code", "")
        if not is_known_health(watch, code):
            return "DCGM health code", f"{code or 'no code'} in {watch or 'no watch'}"
    elif metric and metric.metric in _SYNTHETIC and not labels.get("xid", "").isdecimal():
        return "DCGM label", f'{name}{{xid="{labels.get("xid", "")}"}}'
    return None


def _dcgm_detail(metric: str, labels: _LabelSets) -> pl.Expr:
    if metric == "health":
        parts = (labels.first(name).fill_null("") for name in ("health_watch", "health_error_code"))
        return pl.concat_str(parts, separator="/")
    if metric in _SYNTHETIC:
        return labels.first("xid")
    link = labels.first("nvlink", "link")
    unit = labels.first("__name__").str.strip_suffix("_total").replace_strict(_OTHER_UNITS, default=None)
    return pl.coalesce(unit, pl.concat_str(labels.first("nvswitch"), link, separator="/"), link)


def _host(labels: _LabelSets, labelling: Labelling) -> pl.Expr:
    """Exporters that all call themselves localhost would merge into one host, so that name comes last."""
    names = labels.each(labelling.host_label or "", *_HOST_LABELS)
    proper = (pl.when(~name.str.contains("^localhost(?::|$)")).then(name) for name in names)
    return pl.coalesce(*proper, pl.lit(labelling.host or None, pl.String), *names)


def _kube_targets(
    metric: str, labels: _LabelSets, is_wanted: pl.Expr, series: dict[str, pl.Expr]
) -> Iterator[pl.LazyFrame]:
    if metric == "pod_finished":
        yield labels.targets(is_wanted, **series, detail=_pod(labels), **_recoded(pl.lit(1.0)))
        return
    host = series["host"] = labels.first("exported_node", "node")
    if metric == "pod_gpus":
        container = labels.first("exported_container", "container").fill_null("")
        detail = pl.concat_str(_pod(labels), container, separator="/")
        # A pod that is still pending has no node.
        yield labels.targets(is_wanted & host.is_not_null() & detail.is_not_null(), **series, detail=detail)
        return
    problem = _if(host.is_null(), "the series has no `node` label")
    if metric != "node_condition":
        yield labels.targets(is_wanted, **series, problem=problem, detail=_node_detail(metric, labels))
        return
    condition, status = labels.first("condition"), labels.first("status").str.to_lowercase()
    number = status.replace_strict(_STATUSES, default=None, return_dtype=pl.Float64)
    series["problem"] = problem.fill_null(
        _if(
            condition.is_null() | number.is_null(),
            "a node condition needs the labels `condition` and `status`",
        )
    )
    yield labels.targets(is_wanted, **series, detail=condition, **_recoded(number))
    # An export may hold only the series for `true`, whose zero then says that the node is down.
    readiness = _recoded((status == "true").cast(pl.Float64)) | {"zero": _if(status == "true", 0.0)}
    yield labels.targets(condition == "Ready", **series | {"metric": pl.lit("node_ready")}, **readiness)


def _node_detail(metric: str, labels: _LabelSets) -> pl.Expr:
    if metric == "node_taint":
        name = pl.concat_str(
            labels.first("key").fill_null(""), labels.first("value"), separator="=", ignore_nulls=True
        )
        return pl.concat_str(name, labels.first("effect"), separator=":")
    if metric == "node_machine":
        return labels.first("system_uuid").str.to_lowercase()
    return labels.first("resource").replace("nvidia_com_gpu", None)


def _recoded(one: pl.Expr) -> dict[str, pl.Expr]:
    return {"is_recoded": pl.lit(True), "one": one}


def _if(condition: pl.Expr, value: str | float) -> pl.Expr:
    return pl.when(condition).then(pl.lit(value))


def _sighting_detail(labels: _LabelSets, is_of_gpu: bool) -> pl.Expr:
    pod = _pod(labels)
    of_host = [
        labels.first("modelName", "model_name").alias("model"),
        labels.first("DCGM_FI_SYSTEM_DRIVER_VERSION", "DCGM_FI_DRIVER_VERSION").alias("driver"),
    ]
    of_gpu = [
        labels.first("hpc_job").alias("job"),
        # On an idle GPU, `pod` can be what Prometheus added: the exporter's own.
        pl.when(~pod.str.contains("dcgm-exporter|gpuledger-agent")).then(pod).alias("pod"),
        labels.first("DCGM_FI_DEV_BOARD_SERIAL", "DCGM_FI_DEV_SERIAL").alias("serial"),
    ]
    detail = pl.struct(of_host + of_gpu if is_of_gpu else of_host)
    without_nulls = detail.struct.json_encode().str.replace_all(r'"\w+":null,?', "")
    return without_nulls.str.replace(r",\}$", "}")


def _pod(labels: _LabelSets) -> pl.Expr:
    namespace = labels.first("exported_namespace", "pod_namespace", "namespace").fill_null("default")
    return pl.concat_str(namespace, labels.first("exported_pod", "pod_name", "pod"), separator="/")
