"""The header of a table that a Slurm command printed, and what each column may hold."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

# Slurm escapes nothing, so these may hold the delimiter and line breaks.
FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline", "workdir"),
    *("extra", "container", "stdin", "stdout", "stderr", "name"),
}
_TIME = r"[0-9A-Za-z][0-9A-Za-z :./+-]*(?:, [0-9A-Za-z :]+)?"
_JOB_ID = r"[0-9]+(?:_[0-9]+|_\[[0-9,:%-]*\]?|\+[0-9]+)?(?:\.[0-9A-Za-z+]*)?\+?"
_HOST = r"(?:[0-9A-Za-z_.-]|\[[0-9,-]+\])+"
_TRES = r"[0-9A-Za-z_/:.-]+=[0-9A-Za-z.]+"
# Never empty, so they show where a record begins.
_ANCHORS = {"jobid": _JOB_ID, "jobidraw": _JOB_ID, "start": _TIME, "submit": _TIME}
_SHAPES = {
    name: shape
    for names, shape in {
        "end eligible": f"(?:{_TIME})?",
        "state": r"(?:[A-Za-z_+*~#!%$@^-]+(?: by [0-9A-Za-z_.@-]+)?)?",
        "exitcode derivedexitcode": r"(?:[0-9]+:[0-9]+)?",
        "uid gid elapsedraw dbindex stateraw eventraw priority associd restarts wckeyid": "[0-9]*",
        "nnodes ncpus alloccpus allocnodes consumedenergyraw": "[0-9.KM]*",
        "elapsed duration suspended usercpu systemcpu totalcpu": "(?:[0-9:.-]*|INVALID)",
        "nodelist nodename clusternodes": f"(?:None assigned|{_HOST}(?:,{_HOST})*)?",
        "alloctres reqtres tres": f"(?:{_TRES}(?:,{_TRES})*)?",
        "flags": "[0-9A-Za-z_,=:]*",
    }.items()
    for name in names.split()
} | _ANCHORS
_OTHER_NAMES = {"timestart": "start", "timeend": "end"}
_KNOWN = {*_SHAPES, *FREE_TEXT, "cluster", "user", "account", "partition", "reason", "timestamp"}
_WORD = re.compile(r"[A-Za-z](?:[A-Za-z_]|(?<=[Rr] )N| (?=N))*")
_RULER = re.compile(r" *-+(?: +-+)+ *")
_CLOCK = re.compile(r":\d\d:")
_TITLE_LINES = 200


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    # The number of the header's last line.
    line: int
    delimiter: str = ""
    # Where each column starts and ends, in fixed-width output.
    spans: tuple[tuple[int, int], ...] = ()
    is_quoted: bool = False

    def has(self, *names: str) -> bool:
        return set(names) <= set(self.names)

    @cached_property
    def free(self) -> list[int]:
        """A job's reason is a keyword, a node's is whatever was typed."""
        is_about_jobs = self.has("jobid") or self.has("jobidraw")
        free = FREE_TEXT if is_about_jobs else FREE_TEXT | {"reason"}
        return [index for index, name in enumerate(self.names) if name in free]

    @cached_property
    def anchor(self) -> tuple[int, str] | None:
        """The position and pattern of the column that best tells a record from other text."""
        name = next((name for name in _ANCHORS if name in self.names), None)
        if name is None:
            return None
        shape = _ANCHORS[name] if "id" in name else r"[^0-9]*[0-9].*|Unknown|None"
        return self.names.index(name), rf'^[ "]*(?:{shape})[ "]*$'

    def record_pattern(self, wanted: set[str], *, is_greedy: bool) -> str:
        """A whole record, with a group for each wanted column. Meant for Polars' linear-time engine."""
        plain = "[^\\n" + "".join(f"\\x{{{ord(char):x}}}" for char in self.delimiter[0]) + "]*"
        parts = []
        for index, name in enumerate(self.names):
            shape = _SHAPES.get(name, plain)
            if index in self.free:
                shape = "(?s:.*)"
            elif self.delimiter == "," and name.startswith("tresusage"):
                shape = _SHAPES["tres"]
            if not is_greedy:
                shape = shape.replace(")*", ")*?").replace(".*)", ".*?)").replace(",=:]*", ",=:]*?")
            is_first = self.names.index(name) == index
            parts.append(f"(?P<{name}>{shape})" if name in wanted and is_first else f"(?:{shape})")
        return "^" + "".join(f"\\x{{{ord(char):x}}}" for char in self.delimiter).join(parts) + "$"


# Each reader of Slurm's tables asks in turn.
@lru_cache(maxsize=1)
def find_layout(head: str) -> Layout | None:
    """Titles, prompts and warnings above the header are passed over."""
    lines = head.split("\n", _TITLE_LINES)[:_TITLE_LINES]
    for number, (line, following) in enumerate(pairwise([*lines, ""]), 1):
        if _RULER.fullmatch(following):
            spans = tuple(match.span() for match in re.finditer("-+", following))
            names = tuple(_column_name(line[start:end]) for start, end in spans)
            if len(_KNOWN.intersection(names)) >= 2:
                return Layout(names, number + 1, spans=spans)
        elif not _CLOCK.search(line) and (layout := delimited_header(line, number)):
            return layout
    return None


def delimited_header(line: str, number: int) -> Layout | None:
    bare = line.replace('"', "")
    words = list(_WORD.finditer(bare[:4096]))
    if len(words) < 2:
        return None
    gap = bare[words[0].end() : words[1].start()]
    delimiter = gap.strip(" ")
    if not delimiter or len(delimiter) > 8:
        return None
    names = tuple(_column_name(cell) for cell in bare.split(delimiter))
    # A pasted command names the same columns, but begins with other words.
    if len(_KNOWN.intersection(names)) < 2 or not all(re.fullmatch(r"[a-z:/()]*", name) for name in names):
        return None
    return Layout(names, number, delimiter, is_quoted='"' in line or delimiter in (",", ";", "\t"))


def _column_name(text: str) -> str:
    name = re.sub(r"[\s_]", "", text.lower())
    return _OTHER_NAMES.get(name, name)
