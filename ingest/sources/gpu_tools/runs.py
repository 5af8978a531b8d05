"""Splits a file into runs: first by the prefix that a parallel shell gave each line, then by tool."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from gpuledger.ingest.sources.gpu_tools import dcgm_diag, dcgm_health, dcgm_json, gpu_burn, nccl, nvidia_smi
from gpuledger.ingest.sources.gpu_tools.findings import Findings
from gpuledger.models.fleet import hostlist


class Tool(Protocol):
    NAME: str
    # Patterns for the start of a line: of what opens a run, and of what only this tool prints.
    OPENING: str
    CONTENT: str

    def parse(self, text: str) -> Findings: ...


_TOOLS: list[Tool] = [nvidia_smi, dcgm_diag, dcgm_health, dcgm_json, nccl, gpu_burn]
_OWN_MARKS = {tool: f"{tool.OPENING}|{tool.CONTENT}" for tool in _TOOLS}
_OWN_MARKS[nvidia_smi] += f"|{nvidia_smi.SECTION}"
_MARKS = "|".join(f"(?P<tool{number}>{marks})" for number, marks in enumerate(_OWN_MARKS.values()))
_MARK = re.compile(rf"^[ \t]*+(?:{_MARKS})", re.MULTILINE)
# Of pdsh and clush, of `srun -l`, and of `mpirun --tag-output`.
_LABEL = (
    r"(?!(?i:error|warning|info|std(?:out|err)|output):) *(?P<label>[A-Za-z0-9][\w.-]*|\[\d+,\d+\]<std...>):"
)
_LABELLED = re.compile(rf"{_LABEL} ?")
_LABELLED_MARK = re.compile(rf"^{_LABEL}[ \t\r]*+(?:{_MARKS})", re.MULTILINE)
# Of dshbak and `clush -b`. Without a digit it may be any heading.
_BANNER = re.compile(r"-{15,16}\n(?=\S*\d)(\w[\w.,\[\]-]*)(?: \(\d+\))?\n-{15,16}\n")
# NULs, colours, and the stamps of `kubectl logs --timestamps`.
_NOISE = re.compile(r"\0|\x1b\[[\d;]*[mK]|^\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d) ", re.MULTILINE)

# The shapes of the tools' other lines, and of their launchers'.
_USUAL = re.compile(
    rf"(?:{_LABEL})?\s*+(?:{_MARKS}"
    r'|$|[-+|#<{}\]"=*]|\[\s*$|[A-Z][A-Za-z1 /-]*$|\S.*? :(?: |$)|\d+ +\d+ +[a-z]|.*?\bNCCL\b'
    r"|Run length not|Using compare|Burning for"
    r"|GPU \d|Summary at|Results are|Killing proc|Freed memory|Uninitted|read\[|Warning: Permanently added)"
)
_OF_PROGRAMS = re.compile(
    r"Traceback \(most recent|slurmstepd: |\b(?:loss|epoch)[ :='\"]{1,4}\d", re.IGNORECASE
)
# Room for a container's banner or MPI's warnings, and before each run for a prompt, a date and a host name.
_OTHER_LINES, _OTHER_LINES_PER_RUN = 40, 5


@dataclass(frozen=True)
class Run:
    tool: Tool
    text: str
    line: int
    # What stood before its lines: a host or a list of hosts, a task's number, or nothing.
    label: str

    @property
    def hosts(self) -> list[str]:
        is_host = re.match(r"(?!\d+$)\w", self.label) and hostlist.size(self.label)
        return hostlist.expand(self.label) if is_host else []


def runs_in(text: str) -> list[Run]:
    text = _cleaned(text)
    if not _MARK.search(text) and not _LABELLED_MARK.search(text):
        return []
    runs = (run for label, lines in _streams(text).items() for run in _runs_of(label, lines))
    return sorted(runs, key=lambda run: run.line)


def is_only_runs(lines: Iterable[str]) -> bool:
    """Whether they are tools' output and little else, and not a program's that holds some."""
    room = _OTHER_LINES
    for line in (piece for each in lines for piece in _cleaned(each).split("\r")):
        if _OF_PROGRAMS.search(line):
            return False
        if not _USUAL.match(line):
            room -= 1
        elif _MARK.match(line) or _LABELLED_MARK.match(line):
            room = min(_OTHER_LINES, room + _OTHER_LINES_PER_RUN)
        if room < 0:
            return False
    return True


def _cleaned(text: str) -> str:
    return _NOISE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")


def _streams(text: str) -> dict[str, list[tuple[int, str]]]:
    labels = {found["label"] for found in _LABELLED_MARK.finditer(text)}
    # A word before a colon on a line or two is somebody's remark.
    labels = {label for label in labels if re.search(r"\d", label) or text.count(f"\n{label}:") > 2}
    streams: dict[str, list[tuple[int, str]]] = defaultdict(list)
    banner, position = "", 0
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("-") and (found := _BANNER.match(text, position)):
            banner = found[1]
        position += len(line) + 1
        own = labels and (found := _LABELLED.match(line)) and found["label"] in labels
        label, rest = (found["label"], line[found.end() :]) if own and found else (banner, line)
        # gpu-burn writes its progress over itself.
        streams[label] += [(number, piece) for piece in rest.split("\r")]
    return streams


def _runs_of(label: str, lines: list[tuple[int, str]]) -> Iterator[Run]:
    tool, start, has_content, is_closed = None, 0, False, False
    for index, (_, line) in enumerate(lines):
        if not (found := _MARK.match(line)):
            continue
        own = _TOOLS[int((found.lastgroup or "").removeprefix("tool"))]
        if own is not tool or is_closed or (has_content and re.match(own.OPENING, line.lstrip())):
            if tool and has_content:
                yield _run(tool, label, lines[start:index])
            tool, start, has_content = own, index, False
        has_content |= bool(re.match(own.CONTENT, line.lstrip()))
        is_closed = bool(re.match(gpu_burn.CLOSING, line.lstrip()))
    if tool and has_content:
        yield _run(tool, label, lines[start:])


def _run(tool: Tool, label: str, lines: list[tuple[int, str]]) -> Run:
    return Run(tool, "\n".join(line for _, line in lines), lines[0][0], label)
