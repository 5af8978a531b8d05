"""Numbers and times as they stand in a sentence."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo

from gpuledger.models.exports.slurm import REASON_PREFIX
from gpuledger.models.fleet.hostlist import compress

_FAMILIES = {
    "gsp": "GSP firmware",
    "gpu_lost": "lost GPU",
    "gpu_memory": "GPU memory",
    "gpu": "GPU",
    "nvlink": "NVLink",
    "pcie": "PCIe",
    "check": "failed check",
    "exporter": "silent exporter",
    "other": "unclassified",
}
# The kernel's own abbreviations.
_SIGNALS = {
    "aer": "PCIe error (AER)",
    "apei": "firmware error (APEI)",
    "edac": "host memory (EDAC)",
    "mce": "machine check",
    "ecc corrected": "corrected ECC errors",
    "ecc uncorrected": "uncorrected ECC errors",
    "oom kill": "out-of-memory kill",
}
_CAPITALS = {"amdgpu": "AMD GPU", "gpus": "GPUs", "nic": "NIC", "ras": "RAS", "xid": "Xid"} | {
    word: _FAMILIES[word] for word in ("gpu", "nvlink", "pcie")
}
EXCLUSION_RULES = {
    "unresolved_fault": "a fault with no repair seen",
    "failed_check": "a failed check",
    "slow_gpu": "a GPU that is slow in checks",
    "pending_rma": "awaiting a new part",
    "pin": "pinned",
    "repeat_offender": "repeated failures",
    "reboot_loop": "a reboot loop",
    "straggler": "a GPU that is slow in jobs",
    "overdue_warning": "a warning past its deadline",
    "high_risk": "a high risk of failing",
    "silent_exporter": "a silent GPU exporter",
    "awaiting_probe": "awaiting a probe",
}
ROLES = {
    "fatal": "ends work",
    "warning": "a warning",
    "application": "the job's own fault",
    "ambiguous": "ambiguous",
    "consequence": "a consequence",
    "info": "for information",
}


def family_name(family: str) -> str:
    return _FAMILIES.get(family) or signal_name(family)


def fault_name(family: str) -> str:
    return "the failed check" if family == "check" else f"the {family_name(family)} fault"


def signal_name(name: str) -> str:
    """The words for the ledger's name of a signal, a metric or a rule."""
    return _SIGNALS.get(name) or " ".join(_CAPITALS.get(word, word) for word in re.split("[ _]", name))


def reason_words(reason: str) -> str:
    """A scheduler's reason, with the rule spelled out if the drain was ours."""
    if (ours := re.match(rf"{REASON_PREFIX}(\w+)", reason)) and ours[1] in EXCLUSION_RULES:
        return f"Excluded by gpuledger ({EXCLUSION_RULES[ours[1]]}){reason[ours.end() :]}"
    return reason


def with_family_names(sentence: str) -> str:
    """Advice that speaks of "gpu_memory warnings", in a page's words."""
    return re.sub(r"\b(?!other\b)[a-z_]+(?= warnings?\b)", lambda found: family_name(found[0]), sentence)


def amount(number: float | None) -> str:
    if number is None:
        return "unknown"
    if abs(number) >= 100:
        return f"{number:,.0f}"
    return f"{number:.3g}" if abs(number) >= 0.01 or not number else "<0.01"


def percent(share: float | None) -> str:
    """A share rounded for a sentence. Availability needs more digits, and uses `format_share`."""
    if share is None:
        return "unknown"
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:,.0%}"


def minute(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"


def some_hosts(names: Sequence[str], room: int = 60) -> str:
    short = compress(names)
    return short if len(short) <= room or len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"
