"""The latest reading of a host, under dcgm-exporter's names."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuledger.ingest.node.messages import GpuReading, Reading, Xid
from gpuledger.ingest.node.xid_gauge import XidGauge

XID_GAUGE = "DCGM_FI_DEV_XID_ERRORS"
XID_COUNTER = "gpuledger_agent_xid_events_total"


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float
    timestamp: float | None = None


class HostMetrics:
    """Shared by the polling loop, the Xid listener and the web server."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._reading: Reading | None = None
        # A lost GPU no longer says who it is, so each one seen is remembered by its UUID.
        self._known: dict[str, GpuReading] = {}
        self._gauges: dict[str, XidGauge] = defaultdict(XidGauge)
        self._gauges_shown: set[str] = set()

    def hear(self, xid: Xid) -> None:
        with self._lock:
            self._gauges[xid.uuid].add(xid.code, xid.seen_at)

    def update(self, reading: Reading) -> None:
        with self._lock:
            self._reading = (
                reading if reading.problem else replace(reading, gpus=self._identify(reading.gpus))
            )
            # A code stays until a scrape has seen it, however seldom Prometheus comes.
            for uuid in self._gauges_shown:
                self._gauges[uuid].advance()
            self._gauges_shown.clear()

    def samples(self) -> list[Sample]:
        with self._lock:
            return list(self._samples(self._reading)) if self._reading else []

    def take_xids(self, after: float) -> list[Sample]:
        """Every waiting code at its own time, for a file, which need not wait for scrapes."""
        samples = []
        with self._lock:
            for uuid, gpu in self._known.items():
                gauge, time = self._gauges[uuid], after
                while (seen_at := gauge.advance()) is not None:
                    time = max(seen_at, time + 0.002)
                    samples.append(self._xid_sample(gpu, gauge)._replace(timestamp=time))
            self._gauges_shown.clear()
        return samples

    def _identify(self, readings: list[GpuReading]) -> list[GpuReading]:
        """The GPUs that answered, then those that did not."""
        present = {}
        for gpu in readings:
            if gpu.uuid:
                old = self._known.get(gpu.uuid, gpu)
                present[gpu.uuid] = replace(
                    gpu, pci=gpu.pci or old.pci, model=gpu.model or old.model, serial=gpu.serial or old.serial
                )
        slots = {gpu.pci for gpu in present.values() if gpu.pci}
        nameless = {gpu.index: gpu for gpu in readings if not gpu.uuid}
        absent = {
            uuid: replace(
                old, values={}, problem=nameless.pop(old.index).problem if old.index in nameless else "lost"
            )
            for uuid, old in self._known.items()
            # Another GPU in its slot has replaced it.
            if uuid not in present and old.pci not in slots
        }
        self._known = present | absent
        return [*self._known.values(), *nameless.values()]

    def _samples(self, reading: Reading) -> Iterator[Sample]:
        yield _finding("gpuledger_agent_driver_ok", {"Hostname": self._host}, reading.problem)
        for gpu in reading.gpus:
            yield _finding("gpuledger_agent_gpu_ok", self._identity(gpu), gpu.problem)
            for name, value in gpu.values.items():
                yield Sample(f"DCGM_FI_DEV_{name}", self._labels(gpu), value)
        for uuid, gpu in self._known.items():
            gauge = self._gauges[uuid]
            # Zero says that someone was listening and heard nothing.
            is_listening = gpu.is_watched_for_xids and not reading.problem and gpu.problem != "lost"
            if gauge.counts or is_listening:
                self._gauges_shown.add(uuid)
                yield self._xid_sample(gpu, gauge)
            for code, count in gauge.counts.items():
                yield Sample(XID_COUNTER, self._identity(gpu) | {"xid": str(code)}, count)

    def _xid_sample(self, gpu: GpuReading, gauge: XidGauge) -> Sample:
        return Sample(XID_GAUGE, self._labels(gpu), gauge.value)

    def _identity(self, gpu: GpuReading) -> dict[str, str]:
        return given(Hostname=self._host, gpu=str(gpu.index), UUID=gpu.uuid, pci_bus_id=gpu.pci)

    def _labels(self, gpu: GpuReading) -> dict[str, str]:
        version = self._reading.driver_version if self._reading else None
        return self._identity(gpu) | given(
            modelName=gpu.model, DCGM_FI_DEV_SERIAL=gpu.serial, DCGM_FI_DRIVER_VERSION=version
        )


def _finding(name: str, labels: dict[str, str], problem: str | None) -> Sample:
    return Sample(name, labels | given(reason=problem), 0 if problem else 1)


def given(**labels: str | None) -> dict[str, str]:
    return {name: value for name, value in labels.items() if value}
