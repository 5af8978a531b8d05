"""The process that puts work on a device. It touches none until its parent says so."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

import torch

from gpuledger.ingest.node.child import Message, send
from gpuledger.ingest.node.probe import products, workloads
from gpuledger.ingest.node.probe.device import Device, WrongResult

# CUDA's words for a kernel that the GPU could not run to its end. Any other error may be the software's:
# too little memory, a driver too old for this PyTorch, a GPU that another process has to itself.
_GPU_FAULT = re.compile(
    r"uncorrectable (ECC|NVLink) error|illegal (memory access|instruction)|unspecified launch failure"
    r"|misaligned address|hardware stack error|invalid program counter"
)
Check = Callable[[], Iterator[Message]]


def _checks(stage: str, device: Device) -> dict[str, Check]:
    if stage == "compute":
        checks: dict[str, Check] = {
            f"matmul_{each.name}": partial(products.check, device, each) for each in products.offered(device)
        }
        # This leaves room for a job that starts beside it.
        return checks | {"memory": partial(workloads.memory, device, 0.25)}
    if stage == "full":
        # Named apart, so that a pass of less memory does not clear it.
        checks = {
            "memory_full": partial(workloads.memory, device, 0.25 if device.shares_host_memory else 0.9)
        }
        checks |= {"host_copy": partial(workloads.host_copy, device)} if device.is_gpu else {}
        return checks | {"transformer": partial(workloads.transformer, device)}
    return {
        "peer_copy": partial(workloads.peer_copy, device),
        "all_reduce": partial(workloads.all_reduce, device),
    }


def _run(name: str, check: Check, device: Device) -> bool:
    """Whether the device can go on."""
    send({"step": name})
    try:
        for measured in list(check()):
            send({"check": name, "result": "pass", "model": device.cpu_model, **measured})
    except WrongResult as wrong:
        send({"check": name, "result": "fail", "message": str(wrong)})
    except Exception as error:
        # A library reports a fault in its own words. CUDA's come with the next call.
        said = _first_line(error)
        try:
            device.wait()
        except RuntimeError as lasting:
            said = _first_line(lasting)
        if _GPU_FAULT.search(said):
            send({"check": name, "result": "fail", "message": said})
            return False
        send({"untested": f"{name}: {said}"})
    return True


def _first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0][:200].strip()


def _end_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(1)


def _work(gpus: list[int], stages: list[str]) -> None:
    try:
        device = Device(gpus)
    except Exception as error:
        said = _first_line(error)
        if _GPU_FAULT.search(said):
            send({"check": stages[0], "result": "fail", "message": said})
        else:
            send({"untested": f"PyTorch {torch.__version__} cannot use it: {said}"})
        return
    for stage in stages:
        for name, check in _checks(stage, device).items():
            if not _run(name, check, device):
                return
        send({"finished": stage})


def main() -> None:
    send({"loaded": True})
    if order := sys.stdin.readline():
        threading.Thread(target=_end_with_parent, daemon=True).start()
        with torch.no_grad():
            _work(**json.loads(order))
        send({"done": True})
