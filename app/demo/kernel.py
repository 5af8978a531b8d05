"""What a host's kernel and driver do, and what they print about it."""

from gpuledger.app.demo.fleet import Gpu, Host
from gpuledger.app.demo.world import World

_XID_TEXTS = {
    13: "Graphics SM Warp Exception on (GPC 2, TPC 4, SM 0): Out Of Range Address",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_8 faulted @ 0x7f10_2c000000. "
    "Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_WRITE",
    43: "Ch 00000008",
    45: "Ch 00000009",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at "
    "physAddr 0x2f6a1c40 partition 5, subpartition 1",
    63: "Row Remapper: New row marked for remapping, reset gpu to activate.",
    64: "Row Remapper Error: (0x2f6a1c40) - All reserved rows for bank are remapped",
    74: "NVLink: fatal error detected on link 6(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)",
    79: "GPU has fallen off the bus.",
    92: "SM SBE interrupt storm detected",
    95: "Uncontained: LTC TAG (0x2, 0x1). RST: Yes, D-RST: No",
    119: "Timeout after 6s of waiting for RPC response from GPU{index} GSP! "
    "Expected function 76 (GSP_RM_CONTROL) (0x20800a4c 0x4).",
    154: "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
}
_XIDS_WITH_PROCESS = (13, 31, 43, 45)
_NOISE = (
    'audit: type=1400 apparmor="STATUS" operation="profile_replace" name="nvidia_modprobe"',
    "perf: interrupt took too long (2512 > 2500), lowering kernel.perf_event_max_sample_rate to 79500",
    "Lustre: scratch-OST0004-osc: Connection restored to scratch-OST0004",
    "bash (4101): drop_caches: 3",
)


class Kernel:
    def __init__(self, world: World) -> None:
        self._world = world

    def say(self, host: Host, text: str) -> None:
        if host.is_on:
            uptime = self._world.now - host.booted_at + self._world.random.random() / 2
            self._world.kernel_log.append((self._world.now, host, f"[{uptime:12.6f}] {text}"))

    def report(self, host: Host, gpu: Gpu, sign: int | str) -> None:
        """Log an Xid by its code, or any other line."""
        if isinstance(sign, str):
            self.say(host, sign.format(pci=gpu.pci))
            return
        if not gpu.is_announced:
            self.announce(host, gpu)
        gpu.last_xid = sign
        process = f"pid={4100 + gpu.index}, name=python3, " if sign in _XIDS_WITH_PROCESS else ""
        text = _XID_TEXTS[sign].format(index=gpu.index)
        self.say(host, f"NVRM: Xid (PCI:{gpu.pci}): {sign}, {process}{text}")

    def announce(self, host: Host, gpu: Gpu) -> None:
        gpu.is_announced = True
        self.say(host, f"NVRM: GPU at PCI:{gpu.pci}: {gpu.uuid}")
        self.say(host, f"NVRM: GPU Board Serial Number: {gpu.serial}")

    def boot(self, host: Host) -> None:
        host.is_on, host.booted_at, host.driver = True, self._world.now, host.installed_driver
        for gpu in host.gpus:
            gpu.is_announced = gpu.is_lost = False
            gpu.last_xid = gpu.corrected_errors = gpu.throttled_ns = 0
        banner = "[    0.000000] Linux version 6.8.0-52-generic (build@example) (gcc 13.3.0) #53 SMP"
        self._world.kernel_log.append((self._world.now, host, banner))
        self.say(host, "mce: CPU supports 20 MCE banks")
        self.say(
            host,
            f"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {host.driver}  Release Build  "
            "(build@example)  Mon Jun  2 10:00:00 UTC 2025",
        )

    def miss_gpu_at_boot(self, host: Host, gpu: Gpu) -> None:
        gpu.is_lost = True
        self.say(
            host,
            f"NVRM: The NVIDIA GPU {gpu.pci}.0#012NVRM: (PCI ID: 10de:2330) installed in this system has#012"
            "NVRM: fallen off the bus and is not responding to commands.",
        )

    def chatter(self) -> None:
        """Log ordinary lines, which show that the hosts' logs were being collected."""
        for host in self._world.hosts:
            self.say(host, self._world.random.choice(_NOISE))
