"""The device under test, and how results on it are compared and timed."""

from __future__ import annotations

import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

Tensor = Any
# What a probe of the CPU takes its memory to be.
_CPU_BYTES = 32 * 1024**2
# Enough tiles for every multiprocessor, many times over.
_LONGEST_SIDE = 8192
# Operands, their sources and five results, with room to spare.
_BYTES_PER_ENTRY = 96
_CALLS_IN_A_BATCH, _FEWEST_BATCHES = 4, 3


class WrongResult(Exception):
    pass


class Device:
    """The GPUs that CUDA shows this process, which NVML numbers as in `gpus`; with none, the CPU."""

    def __init__(self, gpus: list[int]) -> None:
        self.gpus, self.is_gpu = gpus, bool(gpus)
        self.places = [f"cuda:{place}" for place in range(len(gpus))] or ["cpu"]
        self.place = self.places[0]
        self.total_bytes, self.cpu_model = _CPU_BYTES, None if gpus else _cpu_model()
        self.capability, self.shares_host_memory = (0, 0), False
        if gpus:
            about = torch.cuda.get_device_properties(0)
            # The driver would compile each kernel at its first use, which looks like a hang.
            if not any(
                re.fullmatch(rf"sm_{about.major}\d[a-z]?", each) for each in torch.cuda.get_arch_list()
            ):
                raise RuntimeError(f"it was not built for compute capability {about.major}.{about.minor}")
            torch.ones(1, device=self.place)
            self.total_bytes, self.capability = about.total_memory, (about.major, about.minor)
            self.shares_host_memory = bool(about.is_integrated)
        # From the total, not from what is free, so that the GPUs of one model do the same work.
        self.side = _LONGEST_SIDE
        while _BYTES_PER_ENTRY * self.side**2 > self.total_bytes:
            self.side //= 2
        torch.manual_seed(0)

    def free_bytes(self) -> int:
        if not self.is_gpu:
            return _CPU_BYTES
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info()[0])

    def wait(self) -> None:
        for place in range(len(self.gpus)):
            torch.cuda.synchronize(place)

    def seconds_for(
        self, call: Callable[[], Tensor], verify: Callable[[Tensor], None], budget: float
    ) -> float:
        """The median time of a call, over about `budget` seconds. Every result is verified, off the clock."""
        times: list[float] = []
        while len(times) < _FEWEST_BATCHES or sum(times) < budget:
            self.wait()
            start = time.perf_counter()
            results = [call() for _ in range(_CALLS_IN_A_BATCH)]
            self.wait()
            times.append(time.perf_counter() - start)
            while results:
                verify(results.pop())
        return median(times) / _CALLS_IN_A_BATCH


def expect(got: Tensor, expected: Tensor, what: str) -> None:
    """Raises WrongResult unless every value is the same."""
    if not torch.equal(got, expected):
        raise WrongResult(
            f"{int(torch.count_nonzero(got != expected))} of {got.numel()} values wrong in {what}"
        )


def speed(amount: float, seconds: float, unit: str) -> dict[str, Any]:
    return {"value": float(f"{amount / seconds:.7g}"), "unit": unit}


def _cpu_model() -> str:
    named = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1].strip() if named else platform.machine()
