"""Where the agent's samples go: to Prometheus, or to a file for `ingest metrics`."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import Metric

from gpuledger.ingest.io.exporter import Exporter
from gpuledger.ingest.node.host_metrics import XID_COUNTER, XID_GAUGE, HostMetrics, Sample
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import refuse_text_output


def _families(samples: Iterable[Sample]) -> Iterable[Metric]:
    families: dict[str, Metric] = {}
    for name, labels, value, timestamp in samples:
        if name not in families:
            # The library would add `_total` to the names of dcgm-exporter's counters.
            kind = "counter" if name == XID_COUNTER else "gauge"
            families[name] = Metric(name.removesuffix("_total"), "Read through NVML.", kind)
        families[name].add_sample(name, labels, value, timestamp)
    return families.values()


def serve(metrics: HostMetrics, address: str, port: int) -> int:
    """Answer scrapes in the background. Returns the port."""
    return Exporter(lambda: _families(metrics.samples())).serve(address, port)[0]


class SampleFile:
    """Appends each poll. The file is opened anew each time, so it can be rotated."""

    def __init__(self, path: Path, *, has_xids: bool) -> None:
        self._path = path
        self._has_xids = has_xids
        self._written_until = 0.0
        self._append([])

    def write_poll(self, metrics: HostMetrics) -> None:
        now = self._written_until = max(time.time(), self._written_until + 0.002)
        samples = [each for each in metrics.samples() if self._has_xids or each.name != XID_GAUGE]
        self._append([sample._replace(timestamp=now) for sample in samples])

    def write_xids(self, metrics: HostMetrics) -> None:
        samples = metrics.take_xids(self._written_until)
        self._written_until = max([self._written_until, *(sample.timestamp or 0 for sample in samples)])
        self._append(samples)

    def _append(self, samples: list[Sample]) -> None:
        lines = Exporter(lambda: _families(samples)).text().encode().splitlines(keepends=True)
        text = b"".join(line for line in lines if not line.startswith(b"#"))
        if str(self._path) == "-":
            sys.stdout.buffer.write(text)
            sys.stdout.buffer.flush()
            return
        refuse_text_output(self._path)
        try:
            with self._path.open("ab") as file:
                file.write(text)
        except OSError as error:
            raise Refusal(f"Cannot write {self._path}: {error.strerror}. Change --output.") from None
