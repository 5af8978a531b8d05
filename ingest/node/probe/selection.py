"""Which GPUs the probe may put work on."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from gpuledger.ingest.node.messages import GpuReading
from gpuledger.models.errors import Refusal

# A container does not see other containers' processes, but it sees the memory of their CUDA contexts.
IDLE_BYTES = 64 * 1024**2
BUSY = "a job is using it"
# The kernel gives the first PID namespace this inode.
HOST_PID_NAMESPACE = 0xEFFFFFFC


def visible(gpus: list[GpuReading], environment: Mapping[str, str]) -> list[GpuReading]:
    """Those that CUDA_VISIBLE_DEVICES names. As for CUDA, its list ends at the first name that fits none."""
    usable = [gpu for gpu in gpus if gpu.uuid]
    if (names := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return usable
    # NVML counts along the PCI bus. CUDA puts the fastest model first, and does not say which that is.
    is_in_order = (
        environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.model for gpu in usable}) < 2
    )
    chosen = []
    for name in map(str.strip, names.split(",")):
        if not name.isdecimal():
            fitting = [gpu for gpu in usable if name.startswith("GPU-") and str(gpu.uuid).startswith(name)]
        elif is_in_order:
            fitting = usable[int(name) : int(name) + 1]
        else:
            raise Refusal(
                "This host mixes GPU models, so the numbers in CUDA_VISIBLE_DEVICES are ambiguous. "
                "Give UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
            )
        if len(fitting) != 1:
            break
        chosen += fitting
    return [gpu for gpu in usable if gpu in chosen]


def why_skipped(gpu: GpuReading | None) -> str | None:
    if gpu is None or gpu.problem in ("lost", "reset_required"):
        return "the driver cannot use it"
    if gpu.is_split_by_mig:
        return "it is in MIG mode"
    if gpu.prohibits_compute:
        return "its compute mode is Prohibited"
    if gpu.processes:
        return BUSY
    if (gpu.used_bytes or 0) > IDLE_BYTES:
        # On Grace hosts Linux manages a GPU's memory, and keeps pages there that belong to no job.
        if not gpu.is_numa_node or gpu.processes is None:
            return BUSY
        if Path("/proc/self/ns/pid").stat().st_ino != HOST_PID_NAMESPACE:
            return "its memory is in use, and a container hides by whom. Share the host's PID namespace"
    if gpu.processes is None and gpu.used_bytes is None:
        return "the driver does not say whether a job is using it"
    return None
