"""What the probe process tells the agent, as one line of JSON each."""

from msgspec import Struct


class GpuReading(Struct):
    index: int
    uuid: str | None = None
    pci: str | None = None
    model: str | None = None
    serial: str | None = None
    problem: str | None = None
    is_watched_for_xids: bool = False
    # By dcgm-exporter's name, less `DCGM_FI_DEV_`. What the GPU did not tell is left out.
    values: dict[str, float] = {}


class Reading(Struct, tag=True):
    problem: str | None = None
    driver_version: str | None = None
    gpus: list[GpuReading] = []


class Xid(Struct, tag=True):
    uuid: str
    code: int
    seen_at: float
