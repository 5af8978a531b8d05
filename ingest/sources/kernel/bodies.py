"""What a kernel message means, once its envelope is off."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from gpuledger.models.fleet.pci import normalise_pci

# Every line that `classify` knows holds one of these.
NEEDLES = (
    "NVRM: ", "SXid (", "detected NVSwitch", "Linux version ", "Killed process ", "Kill process ",
    "oom-kill:", "[Hardware Error]", "EDAC MC", "PCIe Bus Error", "AER: ", "Link down", "Link DOWN",
    "Link is Down", "Lost carrier", "Cable unplugged", "Cable error", "soft lockup", "hard LOCKUP",
    "blocked for more", "segfault at",
)  # fmt: skip
# The first lines of messages that need the next two.
OPENS_RECORD = r"^NVRM: (?:The NVIDIA GPU |API mismatch)"
_UNCORRECTED_MCE_BIT = 1 << 61
_PLACEHOLDERS = {
    "{pci}": r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-7])?",
    "{version}": r"\d+(?:\.\d+){1,2}",
    "{aer}": r"(?P<level>Uncorrect\w+ \((?:Non-)?Fatal\)|Correct(?:ed|able))",
}
_XID_DETAILS = tuple(
    re.compile(pattern)
    for pattern in (
        r"GPU-I:(?P<gpu_instance>\d+)(?: GPU-CI:(?P<compute_instance>\d+))?",
        r", pid=(?P<pid>\d+)",
        r", name=(?!<unknown>)(?P<process>.{1,16}?), ",
        r"caused by previous Xid (?P<caused_by>\d+)",
        r"\(GPC (?P<gpc>\d+), TPC (?P<tpc>\d+)",
        r"(?i: link) +(?P<link>-?\d+)",
        r"action changed from .{1,60} to 0x\w+ \((?P<action>[^)]+)\)",
    )
)
_NVLINK5 = re.compile(r"\b(?P<unit>[A-Z][A-Z0-9_]{1,30}) +(?P<level>Fatal|Nonfatal) ")
_NUMERIC = {"gpu_instance", "compute_instance", "pid", "caused_by", "gpc", "tpc", "link", "count", "bank"}
_SEVERITIES = {
    "fatal": "fatal",
    "nonfatal": "nonfatal",
    "non-fatal": "nonfatal",
    "correctable": "corrected",
    "corrected": "corrected",
    "recoverable": "recoverable",
    "ce": "corrected",
    "ue": "uncorrected",
}

Fields = dict[str, str]


class Body(NamedTuple):
    kind: str
    code: int | None
    severity: str | None
    pci: str | None
    identity: str | None
    topic: str | None
    echo: int
    message: str
    details: str | None


class _Shape(NamedTuple):
    kind: str
    pattern: str
    topic: str | None = None
    echo: int = 0
    refine: Callable[[Fields, str], None] | None = None


def _refine_xid(fields: Fields, text: str) -> None:
    for pattern in _XID_DETAILS:
        if found := pattern.search(text):
            fields.update({name: value for name, value in found.groupdict().items() if value})
    if 144 <= int(fields["code"]) <= 150 and (found := _NVLINK5.search(text)):
        fields.update(found.groupdict())
    if fields["code"] == "79":
        fields["topic"] = "lost"


def _refine_sxid(fields: Fields, _: str) -> None:
    if fields.get("level") == "Correctable":
        fields["level"] = "nonfatal"


def _refine_oom(fields: Fields, text: str) -> None:
    if text.startswith("Memory cgroup") or "CONSTRAINT_MEMCG" in text:
        fields["scope"] = "cgroup"
    elif not text.startswith("Killed"):
        fields["scope"] = "host"


def _refine_mce(fields: Fields, _: str) -> None:
    fields["level"] = "ue" if int(fields["status"], 16) & _UNCORRECTED_MCE_BIT else "ce"


_SWITCH = r"(?:nvidia-nvswitch\d*: )?SXid \(PCI:{pci}\): (?P<code>\d{1,9}), "
_OOM = r"(?:Memory cgroup out of memory|Out of memory)(?: \(\w+\))?: "
_VICTIM = r" process (?P<pid>\d+) \((?P<process>.{0,16})\)"
_DEVICE = r"\S+ {pci}:? "
_SHAPES = (
    _Shape(
        "xid",
        r"NVRM: Xid \((?:PCI:)?(?:{pci}|[0-9a-fA-F:]+)(?: [^)]{0,40})?\): (?P<code>\d{1,9}),",
        refine=_refine_xid,
    ),
    _Shape("unreadable", r"NVRM: Xid \("),
    _Shape("gpu_uuid", r"NVRM: GPU at (?:PCI:)?{pci}: (?P<identity>GPU-[0-9a-fA-F-]{36})"),
    _Shape("gpu_serial", r"NVRM: GPU Board Serial Number: (?P<identity>0*[1-9]\w*)"),
    _Shape("gpu_serial", r"NVRM: GPU {pci}: GPU serial number is (?P<identity>0*[1-9]\w*)\."),
    _Shape("fallen_off_bus", r"NVRM: GPU (?:at )?(?:PCI:)?{pci}(?:: GPU)? has fallen off the bus", "lost", 1),
    _Shape("fallen_off_bus", r"(?P<whole>NVRM: The NVIDIA GPU {pci}.{1,120}?fallen off the bus)"),
    _Shape("fallen_off_bus", r"NVRM: fallen off the bus and is not responding"),
    _Shape("driver_load", r"NVRM: loading NVIDIA .{0,60}?Module(?: for \w+)? +(?P<version>{version})(?: |$)"),
    _Shape(
        "driver_mismatch",
        r"(?P<whole>NVRM: API mismatch: .{1,120}?version (?P<client>{version}),"
        r".{1,80}?version (?P<module>{version})\.)(?!\d)",
    ),
    _Shape("driver_mismatch", r"NVRM: API mismatch: (?:.{1,120}?version (?P<client>{version}),)?"),
    _Shape("init_failure", r"NVRM: (?:GPU {pci}: )?RmInitAdapter failed!", "init"),
    _Shape("init_failure", r"NVRM: (?:GPU {pci}: )?rm_init_adapter failed", "init", 1),
    _Shape(
        "sxid",
        _SWITCH + r"(?P<level>Fatal|Non-fatal|Correctable),(?: Link (?P<link>\d+) )?",
        "sxid",
        refine=_refine_sxid,
    ),
    _Shape("sxid", _SWITCH + "Severity ", "sxid", 2),
    _Shape("sxid", _SWITCH + "Data ", "sxid", 3),
    _Shape("sxid", _SWITCH, "sxid", 1),
    _Shape(
        "sxid",
        r"detected NVSwitch (?P<level>fatal|non-fatal) error (?P<code>\d{1,9}) .{0,80}?pci bus id {pci}"
        r"(?:.{0,40} port (?P<link>\d+))?",
        "sxid",
        1,
    ),
    _Shape("boot", r"Linux version (?P<kernel>\d\S+) ", "boot"),
    _Shape("boot", r"-- (?:Boot \w+|Reboot) --", "boot", 1),
    _Shape("oom_kill", _OOM + "Kill(?:ed)?" + _VICTIM, "oom", refine=_refine_oom),
    _Shape("oom_kill", "Killed" + _VICTIM, "oom", 1),
    _Shape("oom_kill", r"oom-kill:.*,task=(?P<process>.{0,16}),pid=(?P<pid>\d+),", "oom", 2, _refine_oom),
    _Shape(
        "mce",
        r"(?:mce: )?\[Hardware Error\]: CPU \d+: Machine Check(?: Exception)?: +\w+ Bank (?P<bank>\d+): "
        r"(?P<status>[0-9a-f]{16})",
        "mce",
        refine=_refine_mce,
    ),
    _Shape("mce", r"(?:mce: )?\[Hardware Error\]: Machine check events logged", "mce", 1),
    _Shape("edac", r"EDAC MC\d+: (?:(?P<count>[1-9]\d*) )?(?P<level>CE|UE) "),
    _Shape("apei", r"\{\d+\}\[Hardware Error\]: event severity: (?P<level>corrected|recoverable|fatal)"),
    _Shape("aer", _DEVICE + r"(?:AER: )?PCIe Bus Error: severity={aer}", "aer"),
    _Shape("aer", _DEVICE + r"AER: (?:Multiple )?{aer} error (?:message )?received", "aer", 1),
    _Shape(
        "link_down",
        _DEVICE + r"(?:(?P<interface>[\w.-]+):? )?(?:Port: \d+ |NIC )?Link (?:down|DOWN|is Down)",
        "link",
    ),
    _Shape("link_down", r"(?P<interface>ib\w+): Lost carrier", "link", 1),
    _Shape(
        "nic_module", rf"(?:{_DEVICE})?.{{0,80}}?Port module event(?:\[error\])?: .*Cable (?:unplugged|error)"
    ),
    _Shape("hang", r"(?:(?:NMI )?watchdog: )?(?:BUG: soft lockup|Watchdog detected hard LOCKUP)"),
    _Shape("hang", r"INFO: task (?P<process>.{1,40}):(?P<pid>\d+) blocked for more than"),
    _Shape(
        "segfault",
        r"(?P<process>.{1,16})\[(?P<pid>\d+)\]: segfault at (?:.{0,120} in (?P<library>[^\[]{1,200})\[)?",
    ),
)
# Faults whose lines name different devices.
_HOST_WIDE_TOPICS = ("aer", "link")


def _compiled(pattern: str) -> re.Pattern[str]:
    for placeholder, expansion in _PLACEHOLDERS.items():
        pattern = pattern.replace(placeholder, expansion)
    return re.compile(pattern, re.ASCII)


_PATTERNS = tuple((_compiled(shape.pattern), shape) for shape in _SHAPES)


def classify(text: str) -> Body | None:
    """Shapes match from the start, so a program that quotes a kernel message is not taken for the kernel."""
    for pattern, shape in _PATTERNS:
        if found := pattern.match(text):
            return _body(shape, {name: value for name, value in found.groupdict().items() if value}, text)
    return None


def _body(shape: _Shape, fields: Fields, text: str) -> Body:
    if shape.refine:
        shape.refine(fields, text)
    code = int(fields.pop("code")) if "code" in fields else None
    pci = normalise_pci(fields.pop("pci", ""))
    level = fields.pop("level", "").lower().rpartition("(")[2].removesuffix(")")
    topic = fields.pop("topic", shape.topic)
    if topic and topic not in _HOST_WIDE_TOPICS:
        topic = f"{topic} {pci or ''} {code if shape.kind == 'sxid' else ''}".strip()
    identity, message = fields.pop("identity", None), fields.pop("whole", text)
    details = {
        name: int(value) if name in _NUMERIC and len(value) < 12 else value for name, value in fields.items()
    }
    return Body(
        shape.kind,
        code,
        _SEVERITIES.get(level),
        pci,
        identity,
        topic,
        shape.echo,
        message,
        json.dumps(details) if details else None,
    )
