"""The only process that calls NVML, since any call can block for good on a sick GPU.

It answers each line of its input with a Reading. It lives on between readings because NVML keeps no
history: an Xid reaches only those who were listening.
"""

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec
import pynvml as nvml

from gpuledger.ingest.node.messages import GpuReading, Reading, Xid

_DRIVER_PROBLEMS = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: "missing",
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "missing",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "mismatch",
    nvml.NVML_ERROR_NO_PERMISSION: "no_permission",
}
_GPU_PROBLEMS = {
    nvml.NVML_ERROR_GPU_IS_LOST: "lost",
    nvml.NVML_ERROR_RESET_REQUIRED: "reset_required",
    nvml.NVML_ERROR_CORRUPTED_INFOROM: "corrupted_inforom",
}
# Reset, reboot, and drain then reset.
_ACTIONS_NEEDING_RESET = (1, 2, 4)
_CORRECTED, _UNCORRECTED = nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
_output_lock = threading.Lock()


def _recovery_action(handle: Any) -> int:
    (field,) = nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if field.nvmlReturn != nvml.NVML_SUCCESS:
        raise nvml.NVMLError(field.nvmlReturn)
    return int(field.value.uiVal)


def _ecc(kind: int, counter: int) -> Callable[[Any], int]:
    return lambda handle: nvml.nvmlDeviceGetTotalEccErrors(handle, kind, counter)


def _violation(policy: int) -> Callable[[Any], int]:
    return lambda handle: nvml.nvmlDeviceGetViolationStatus(handle, policy).violationTime


# Where a name comes twice, the second call is for older drivers.
_FIELDS: tuple[tuple[str, Callable[[Any], float]], ...] = (
    ("GPU_TEMP", lambda handle: nvml.nvmlDeviceGetTemperatureV(handle, nvml.NVML_TEMPERATURE_GPU)),
    ("GPU_TEMP", lambda handle: nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU)),
    ("GPU_UTIL", lambda handle: nvml.nvmlDeviceGetUtilizationRates(handle).gpu),
    ("POWER_USAGE", lambda handle: nvml.nvmlDeviceGetPowerUsage(handle) / 1000),
    ("ECC_SBE_VOL_TOTAL", _ecc(_CORRECTED, nvml.NVML_VOLATILE_ECC)),
    ("ECC_DBE_VOL_TOTAL", _ecc(_UNCORRECTED, nvml.NVML_VOLATILE_ECC)),
    ("ECC_SBE_AGG_TOTAL", _ecc(_CORRECTED, nvml.NVML_AGGREGATE_ECC)),
    ("ECC_DBE_AGG_TOTAL", _ecc(_UNCORRECTED, nvml.NVML_AGGREGATE_ECC)),
    ("RETIRED_PENDING", nvml.nvmlDeviceGetRetiredPagesPendingStatus),
    ("CLOCK_THROTTLE_REASONS", nvml.nvmlDeviceGetCurrentClocksEventReasons),
    ("CLOCK_THROTTLE_REASONS", nvml.nvmlDeviceGetCurrentClocksThrottleReasons),
    ("THERMAL_VIOLATION", _violation(nvml.NVML_PERF_POLICY_THERMAL)),
    ("POWER_VIOLATION", _violation(nvml.NVML_PERF_POLICY_POWER)),
    ("PCIE_LINK_GEN", nvml.nvmlDeviceGetCurrPcieLinkGeneration),
    ("PCIE_LINK_WIDTH", nvml.nvmlDeviceGetCurrPcieLinkWidth),
    ("PCIE_MAX_LINK_GEN", nvml.nvmlDeviceGetMaxPcieLinkGeneration),
    ("PCIE_MAX_LINK_WIDTH", nvml.nvmlDeviceGetMaxPcieLinkWidth),
    ("PCIE_REPLAY_COUNTER", nvml.nvmlDeviceGetPcieReplayCounter),
    ("GET_GPU_RECOVERY_ACTION", _recovery_action),
)
_REMAPPING = (
    "CORRECTABLE_REMAPPED_ROWS",
    "UNCORRECTABLE_REMAPPED_ROWS",
    "ROW_REMAP_PENDING",
    "ROW_REMAP_FAILURE",
)


class XidListener:
    def __init__(self) -> None:
        self._events: Any = None
        self._uuids: dict[int | None, str] = {}

    def watch(self, handle: Any, uuid: str) -> bool:
        """Whether this GPU's Xids will be heard."""
        if _address(handle) in self._uuids:
            return True
        try:
            if not nvml.nvmlDeviceGetSupportedEventTypes(handle) & nvml.nvmlEventTypeXidCriticalError:
                return False
            if self._events is None:
                self._events = nvml.nvmlEventSetCreate()
                threading.Thread(target=self._listen, daemon=True).start()
            self._uuids[_address(handle)] = uuid
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._events)
        except nvml.NVMLError:
            self._uuids.pop(_address(handle), None)
            return False
        return True

    def _listen(self) -> None:
        while True:
            try:
                event = nvml.nvmlEventSetWait_v2(self._events, 1000)
            except nvml.NVMLError as error:
                # One lost GPU can fail the wait at once, and the others still need a listener.
                if error.value != nvml.NVML_ERROR_TIMEOUT:
                    time.sleep(0.1)
                continue
            if uuid := self._uuids.get(_address(event.device)):
                _send(Xid(uuid, event.eventData, time.time()))


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _read_gpu(index: int, listener: XidListener) -> GpuReading:
    gpu = GpuReading(index)
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        uuid = gpu.uuid = nvml.nvmlDeviceGetUUID(handle)
    except nvml.NVMLError as error:
        is_hidden = error.value == nvml.NVML_ERROR_NO_PERMISSION
        gpu.problem = _GPU_PROBLEMS.get(error.value, "no_permission" if is_hidden else "lost")
        return gpu

    def ask(call: Callable[[Any], Any]) -> Any:
        try:
            return None if gpu.problem == "lost" else call(handle)
        except nvml.NVMLError as error:
            gpu.problem = _GPU_PROBLEMS.get(error.value, gpu.problem)
            return None

    gpu.is_watched_for_xids = listener.watch(handle, uuid)
    gpu.pci = ask(lambda handle: nvml.nvmlDeviceGetPciInfo(handle).busId)
    gpu.model, gpu.serial = ask(nvml.nvmlDeviceGetName), ask(nvml.nvmlDeviceGetSerial)
    for name, call in _FIELDS:
        if name not in gpu.values and (value := ask(call)) is not None:
            gpu.values[name] = value
    gpu.values.update(zip(_REMAPPING, ask(nvml.nvmlDeviceGetRemappedRows) or (), strict=False))
    if gpu.problem != "lost" and gpu.values.get("GET_GPU_RECOVERY_ACTION") in _ACTIONS_NEEDING_RESET:
        gpu.problem = "reset_required"
    return gpu


def _read(listener: XidListener) -> Reading:
    version = nvml.nvmlSystemGetDriverVersion()
    gpus = [_read_gpu(index, listener) for index in range(nvml.nvmlDeviceGetCount())]
    return Reading(None if gpus else "no_gpus", version, gpus)


def _send(message: Reading | Xid) -> None:
    with _output_lock:
        sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
        sys.stdout.buffer.flush()


def main() -> None:
    listener = XidListener()
    try:
        nvml.nvmlInit()
        while sys.stdin.readline():
            _send(_read(listener))
    except nvml.NVMLError as error:
        _send(Reading(_DRIVER_PROBLEMS.get(error.value, "error")))


if __name__ == "__main__":
    main()
