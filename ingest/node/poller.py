"""Asks the process that reads NVML, and turns its silence or death into a finding."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue

from gpuledger.ingest.node.child import Child, Message
from gpuledger.ingest.node.messages import GpuReading, Reading, Subject, Xid


class Poller:
    def __init__(self, deadline_seconds: float, on_xid: Callable[[Xid], None] = lambda _: None) -> None:
        self._deadline_seconds = deadline_seconds
        self._on_xid = on_xid
        self._reader: Child | None = None
        self._is_killed = False
        self._readings: SimpleQueue[Reading] = SimpleQueue()

    def poll(self, subject: Subject = "metrics") -> Reading:
        if not (self._reader and self._reader.is_alive()):
            self._is_killed, self._readings = False, SimpleQueue()
            self._reader = Child(f"{__package__}.nvml_reader", partial(self._hear, self._readings))
        elif self._is_killed:
            # It is stuck in the kernel, beyond signals. Each new one would only join it.
            return Reading("hung")
        self._reader.tell(subject)
        try:
            reading = self._readings.get(timeout=self._deadline_seconds)
        except Empty:
            reading = Reading("hung")
        if reading.problem:
            # Only a new process loads a repaired driver's library.
            self.close()
        return reading

    def close(self) -> None:
        if self._reader:
            self._is_killed = True
            self._reader.kill(1)

    def _hear(self, readings: SimpleQueue[Reading], message: Message | None) -> None:
        if message is None:
            readings.put(Reading("crashed"))
        elif "gpus" in message:
            gpus = [GpuReading(**each) for each in message.pop("gpus")]
            readings.put(Reading(**message, gpus=gpus))
        else:
            self._on_xid(Xid(**message))
