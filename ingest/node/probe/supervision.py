"""Runs workers side by side. Their silence is a timeout, and they give way to any job."""

from __future__ import annotations

import os
import time
from queue import Empty, SimpleQueue
from typing import Any

from gpuledger.ingest.node.child import Child, Message
from gpuledger.ingest.node.messages import GpuReading
from gpuledger.ingest.node.poller import Poller
from gpuledger.ingest.node.probe.results import PASSED, Report, Result
from gpuledger.ingest.node.probe.selection import why_skipped

# From a cold network share PyTorch takes minutes to load, which is no fault of a GPU.
LOADING_SECONDS = 300
_WATCH_SECONDS = 0.1
# The driver frees a process's memory as it ends.
_EXIT_SECONDS = 5
# These would put one precision in the place of another, or change speeds from host to host.
_UNSET = (
    *("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "CUBLAS_EMULATE_"),
    *("CUDA_LAUNCH_BLOCKING", "PYTORCH_"),
)
_SET = {
    # cuBLAS's manual, "Results reproducibility".
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # The all-reduce stays inside the host.
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
}


class Worker:
    """One process, on one GPU, on several together, or with none on the CPU.

    A stage is a check too. It passes when the worker gets to its end, so a hang at any point counts alike.
    """

    def __init__(self, gpus: list[GpuReading], stages: list[str]) -> None:
        self.gpus, self.report, self.is_done = gpus, Report(), False
        self._name = f"GPU {gpus[0].index}" if len(gpus) == 1 else "The GPUs together" if gpus else "The CPU"
        self._stages, self._step, self._heard_at = stages, "start", 0.0
        self._messages: SimpleQueue[Message | None] = SimpleQueue()
        kept = {name: text for name, text in os.environ.items() if not name.startswith(_UNSET)}
        # By UUID, since CUDA and NVML number GPUs differently.
        own = {"CUDA_VISIBLE_DEVICES": ",".join(str(gpu.uuid) for gpu in gpus)}
        self._child = Child(f"{__package__}.worker", self._messages.put, kept | _SET | own)

    def wait_until_loaded(self, until: float) -> None:
        try:
            self._hear(self._messages.get(timeout=max(0, until - time.monotonic())))
        except Empty:
            self.give_up(f"PyTorch did not load within {LOADING_SECONDS} s")

    def start(self) -> None:
        self._heard_at = time.monotonic()
        self._child.tell({"gpus": [gpu.index for gpu in self.gpus], "stages": self._stages})

    def follow(self, deadline_seconds: float) -> None:
        while not (self.is_done or self._messages.empty()):
            self._hear(self._messages.get())
        if not self.is_done and time.monotonic() - self._heard_at > deadline_seconds:
            self._add(self._stages[0], "timeout", message=f"{self._step} hung for {deadline_seconds:g} s")
            self.stop()

    def give_way(self) -> None:
        """A wrong result stands. Speeds that were measured beside a job do not."""
        self.report.results = [each for each in self.report.results if each.result == "fail"]
        self.give_up("a job began to use it")

    def give_up(self, reason: str) -> None:
        self.report.untested.append(f"{self._name}: {reason}")
        self.stop()

    def stop(self, patience_seconds: float = 0) -> None:
        self.is_done = True
        self._child.kill(patience_seconds)

    def _hear(self, message: Message | None) -> None:
        self._heard_at = time.monotonic()
        if message is None:
            self.give_up(f"its process ended during {self._step}. {self._child.last_words[:200]}".strip())
        elif "step" in message:
            self._step = message["step"]
        elif "result" in message:
            self._add(**message)
        elif "untested" in message:
            self.report.untested.append(f"{self._name}: {message['untested']}")
        elif "finished" in message:
            if self.report.status == PASSED:
                self._add(self._stages[0], "pass")
            self._stages = self._stages[1:]
        elif "done" in message:
            self.stop()

    def _add(self, check: str, result: str, place: int | None = None, **more: Any) -> None:
        # Other names, with no word of GPUs: a CPU's pass must never clear a GPU's fault.
        name = f"probe.{check}" if self.gpus else f"cpu.{check.replace('matmul', 'product')}"
        row = Result(name, result, **more)
        if len(self.gpus) == 1 or place is not None:
            row.about(self.gpus[place or 0])
        elif self.gpus and row.value:
            row.model = self.gpus[0].model
        self.report.results.append(row)


def run_workers(
    groups: list[list[GpuReading]], stages: list[str], poller: Poller, deadline_seconds: float
) -> list[Report]:
    """A report for each group of GPUs."""
    workers: list[Worker] = []
    try:
        workers.extend(Worker(group, stages) for group in groups)
        until = time.monotonic() + LOADING_SECONDS
        for worker in workers:
            worker.wait_until_loaded(until)
        # A job may have begun while PyTorch loaded.
        use = _use(workers, poller)
        for worker in (each for each in workers if not each.is_done):
            if reason := next(filter(None, (why_skipped(use.get(gpu.uuid)) for gpu in worker.gpus)), None):
                worker.give_up(reason)
            else:
                worker.start()
        while running := [each for each in workers if not each.is_done]:
            time.sleep(_WATCH_SECONDS)
            # Counted, since a process's id in a container is not the one that the driver knows.
            shared = {uuid for uuid, gpu in _use(running, poller).items() if (gpu.processes or 0) > 1}
            for worker in running:
                worker.follow(deadline_seconds)
                if any(gpu.uuid in shared for gpu in worker.gpus):
                    worker.give_way()
    finally:
        for patience_seconds in (0, _EXIT_SECONDS):
            for worker in workers:
                worker.stop(patience_seconds)
    return [worker.report for worker in workers]


def _use(workers: list[Worker], poller: Poller) -> dict[str | None, GpuReading]:
    return {gpu.uuid: gpu for gpu in poller.poll("use").gpus} if any(each.gpus for each in workers) else {}
