"""The ways in which a host breaks.

The mix loosely follows the interruptions of the Llama 3 training run: GPUs and their memory first,
then links, firmware and the host itself.
"""

from dataclasses import dataclass

# An Xid code, or another kernel line.
Sign = int | str

_PCIE_CORRECTED = "nvidia {pci}.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)"
_SWITCH = "nvidia-nvswitch2: SXid (PCI:0000:07:00.0): "
_SWITCH_REPLAY = _SWITCH + "20001, Non-fatal, Link 37 TX Replay Error"
_DIMM = "EDAC MC1: 1 {} memory read error on CPU_SrcID#1_Ha#0_Chan#0_DIMM#0 (channel:0 slot:0)"
_CABLE = "mlx5_core 0000:5a:00.0: Port module event[error]: module 0, Cable error, High Temperature"
_ECC_ERROR = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
_NVLINK_ERROR = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"


@dataclass(frozen=True)
class FaultKind:
    name: str
    weight: int
    signs: tuple[Sign, ...]
    # What the health check or the operator writes. Without one, nobody notices and the fault passes.
    reason: str | None
    cause: str = "hardware"
    job_output: str = "RuntimeError: CUDA error: unspecified launch failure"
    hang_share: float = 0.25
    warnings: tuple[Sign, ...] = ()
    warned_share: float = 0.0
    # How often a reboot is not enough, and the reason while the host waits for its part.
    part_share: float = 0.15
    part_reason: str = "GPU replacement, awaiting RMA"
    is_host_wide: bool = False
    stops_host: bool = False


OFF_THE_BUS = FaultKind(
    "gpu_off_the_bus",
    24,
    (79, "NVRM: GPU {pci}.0: GPU has fallen off the bus.", 154),
    "Xid 79: GPU fell off the bus",
    warnings=(_PCIE_CORRECTED,),
    warned_share=0.45,
)
DOUBLE_BIT = FaultKind(
    "double_bit_error",
    16,
    (48, 63, 154),
    "Xid 48: double-bit ECC error",
    job_output=_ECC_ERROR,
    hang_share=0.05,
    warnings=(92, 63),
    warned_share=0.65,
)
REMAP_FAILURE = FaultKind(
    "row_remap_failure",
    3,
    (48, 64),
    "Xid 64: row remapping failed",
    job_output=_ECC_ERROR,
    warnings=(63,),
    warned_share=0.9,
    part_share=1.0,
)
NVLINK = FaultKind(
    "nvlink_error",
    9,
    (74,),
    "Xid 74: NVLink error",
    job_output=_NVLINK_ERROR,
    warnings=(_SWITCH_REPLAY,),
    warned_share=0.5,
)
GSP_TIMEOUT = FaultKind(
    "gsp_timeout", 6, (119, 119, 119, 154), "Xid 119: GSP timeout", "driver", hang_share=0.7, part_share=0.0
)
# It looks like the program's own bug, until it has followed one GPU across several users.
FLAKY_CORE = FaultKind(
    "flaky_core",
    1,
    (13, 43),
    None,
    job_output="RuntimeError: CUDA error: an illegal memory access was encountered",
    hang_share=0.0,
)
FAULT_KINDS = (
    OFF_THE_BUS,
    DOUBLE_BIT,
    REMAP_FAILURE,
    NVLINK,
    GSP_TIMEOUT,
    FLAKY_CORE,
    FaultKind("uncontained_ecc", 5, (95, 154), "Xid 95: uncontained ECC error", job_output=_ECC_ERROR),
    FaultKind(
        "nvswitch_error",
        3,
        (_SWITCH + "20034, Fatal, Link 37 LTSSM Fault Up",),
        "NVSwitch fatal error",
        job_output=_NVLINK_ERROR,
        warnings=(_SWITCH_REPLAY,),
        warned_share=0.4,
        part_reason="NVSwitch baseboard replacement",
        is_host_wide=True,
    ),
    FaultKind(
        "network_link",
        6,
        ("mlx5_core 0000:5a:00.0 ibp90s0: Link down",),
        "InfiniBand link down",
        job_output="{host}:4101:4190 [3] net_ib.cc:212 NCCL WARN NET/IB : Got async event : port error",
        warnings=(_CABLE,),
        warned_share=0.4,
        part_reason="InfiniBand cable replacement",
        is_host_wide=True,
    ),
    FaultKind(
        "host_memory_error",
        4,
        (_DIMM.format("UE"),),
        "Not responding",
        warnings=(_DIMM.format("CE"),),
        warned_share=0.7,
        part_share=0.6,
        part_reason="DIMM replacement",
        stops_host=True,
    ),
    # These leave no line in the kernel log.
    FaultKind("power_supply", 7, (), "Not responding", part_reason="PSU replacement", stops_host=True),
    FaultKind("kernel_panic", 2, (), "Not responding", "driver", part_share=0.0, stops_host=True),
    FaultKind("silent_stall", 3, (), None, hang_share=1.0),
)
LEMON_KINDS = (OFF_THE_BUS, DOUBLE_BIT, NVLINK, OFF_THE_BUS, DOUBLE_BIT, FLAKY_CORE)
