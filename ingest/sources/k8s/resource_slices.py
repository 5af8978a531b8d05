"""A ResourceSlice, in which a DRA driver offers a node's devices, as one row."""

import json
import re
from datetime import datetime
from typing import Any

from msgspec import field

from gpuledger.ingest.sources.k8s.objects import Count, Metadata, Shape, Taint, identity, latest, real
from gpuledger.models.fleet.pci import normalise_pci

# NVIDIA's driver names a MIG slice after its board, as in gpu-3-mig-1g10gb-19-0.
_BOARD = re.compile(r"gpu-\d+(?=$|-mig-)")


class Attribute(Shape):
    string: str | None = None


class Device(Shape):
    name: str = ""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    # Where v1beta1 keeps all but the name.
    basic: "Device | None" = None


class Pool(Shape):
    name: str = ""
    resource_slice_count: Count = 1


class SliceSpec(Shape):
    driver: str
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: list[Device] | None = None


class ResourceSlice(Shape):
    metadata: Metadata
    spec: SliceSpec


def slice_row(content: ResourceSlice) -> dict[str, Any] | None:
    """None unless a GPU driver made it for one node."""
    spec = content.spec
    if "gpu" not in spec.driver or not spec.node_name:
        return None
    boards: dict[str, list[Device]] = {}
    is_counted = spec.driver == "gpu.nvidia.com"
    for device in spec.devices or ():
        board = _BOARD.match(device.name) if spec.driver == "gpu.nvidia.com" else None
        is_counted &= board is not None
        boards.setdefault(board[0] if board else device.name, []).append(device)
    place: dict[str, Any] = {"driver": spec.driver, "pool": spec.pool.name}
    listed = [_board(name, devices) | place for name, devices in boards.items()]
    return {
        **identity(content.metadata, latest(each["since"] for each in listed)),
        "host": spec.node_name,
        "slices": spec.pool.resource_slice_count,
        "is_counted": is_counted,
        "devices": json.dumps(listed, default=datetime.isoformat),
    }


def _board(name: str, devices: list[Device]) -> dict[str, Any]:
    described = [device.basic or device for device in devices]
    taints = [taint for each in described for taint in each.taints if taint.effect != "None"]
    said = {
        key.rpartition("/")[2]: value.string for each in described for key, value in each.attributes.items()
    }
    words = {f"{each.key}={each.value}" if each.value else each.key for each in taints}
    since = min(filter(None, (real(each.time_added) for each in taints)), default=None)
    return {
        "device": name,
        "taints": ", ".join(sorted(words)) or None,
        "since": since,
        "names": [device.name for device in devices],
        "uuid": said.get("parentUUID") or said.get("uuid"),
        "pci": normalise_pci(said.get("pciBusID") or ""),
    }
