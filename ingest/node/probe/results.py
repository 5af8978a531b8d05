"""A probe's results: as lines for `ingest checks`, and as the agent's series."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from gpuledger.ingest.node.host_metrics import Sample, given
from gpuledger.ingest.node.messages import GpuReading
from gpuledger.ingest.node.outputs import append
from gpuledger.models.errors import Refusal

TIME_GAUGE, SPEED_GAUGE = "gpuledger_probe_time_seconds", "gpuledger_probe_speed"
# Some forty probes of eight GPUs.
_TAIL_BYTES = 1024**2
PASSED, COULD_NOT_TEST, FAILED = 0, 1, 3


@dataclass
class Result:
    check: str
    result: str  # pass, fail or timeout
    gpu: str | None = None
    pci: str | None = None
    model: str | None = None
    value: float | None = None
    unit: str | None = None
    message: str | None = None
    # Of a pass for the host. The ledger knows how many it should have.
    gpus_tested: int | None = None

    def about(self, gpu: GpuReading) -> Result:
        self.gpu, self.pci, self.model = gpu.uuid, gpu.pci, gpu.model
        return self


@dataclass
class Report:
    results: list[Result] = field(default_factory=list)
    # Why something was not tested. It has no result, so it neither fails nor clears anything.
    untested: list[str] = field(default_factory=list)
    # These pass, since the ledger judges speeds over several readings.
    slow: list[Result] = field(default_factory=list)

    def add(self, other: Report) -> None:
        self.results += other.results
        self.untested += other.untested
        self.slow += other.slow

    @property
    def status(self) -> int:
        if self.slow or any(each.result != "pass" for each in self.results):
            return FAILED
        return COULD_NOT_TEST if self.untested or not self.results else PASSED


def write_results(path: Path, host: str, time: datetime, results: list[Result]) -> None:
    """Append them at once, so that two probes' lines do not mix."""
    start = {"time": time.isoformat(timespec="milliseconds"), "host": host}
    text = "".join(json.dumps(start | asdict(each)) + "\n" for each in results)
    with suppress(OSError):
        if str(path) != "-" and path.is_file() and (lines := _tail(path)):
            if not any(line.startswith(b"{") for line in lines):
                raise Refusal(f"{path} holds something other than a probe's results. Change --output.")
            if text and not lines[-1].endswith(b"\n"):
                text = "\n" + text
    append(path, text)


def _tail(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.readlines()


class LatestResults:
    """The last result of each check in a file, kept when the file is rotated."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: tuple[int, int] | None = None
        self._latest: dict[tuple[str, str, str | None], tuple[float, Result]] = {}

    def update(self) -> None:
        """Raises OSError, unless the file is only missing, as it is before the first probe."""
        with suppress(FileNotFoundError):
            status = self._path.stat()
            if self._seen != (status.st_mtime_ns, status.st_size):
                self._latest = self._latest | dict(self._read())
                self._seen = (status.st_mtime_ns, status.st_size)

    def samples(self) -> Iterator[Sample]:
        for (host, _, _), (time, each) in self._latest.items():
            labels = given(Hostname=host, check=each.check, UUID=each.gpu, pci_bus_id=each.pci)
            labels |= given(modelName=each.model, unit=each.unit)
            tested = str(each.gpus_tested) if each.gpus_tested else None
            said = given(result=each.result, message=each.message, gpus_tested=tested)
            yield Sample(TIME_GAUGE, labels | said, time)
            if each.value is not None:
                yield Sample(SPEED_GAUGE, labels, each.value)

    def _read(self) -> Iterator[tuple[tuple[str, str, str | None], tuple[float, Result]]]:
        for line in _tail(self._path):
            # The first line of the tail is cut, and the last may be.
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                row = json.loads(line)
                time, host = datetime.fromisoformat(row.pop("time")).timestamp(), row.pop("host")
                speed, tested, result = row.pop("value"), row.pop("gpus_tested", None), Result(**row)
                if all(isinstance(text, str) for text in (host, *row.values()) if text is not None):
                    result.value = None if speed is None else float(speed)
                    result.gpus_tested = None if tested is None else int(tested)
                    yield (host, result.check, result.gpu), (time, result)
