"""Nodes as they are now: `scontrol show node`, `sinfo -R`, `sinfo -o` and their JSON."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import fields, node_states
from gpuledger.ingest.sources.slurm.advice import SAVE_NODES
from gpuledger.ingest.sources.slurm.json_values import decoded, document_items, list_at, text_at
from gpuledger.ingest.sources.slurm.layout import Layout
from gpuledger.ingest.sources.slurm.tabular import records
from gpuledger.ingest.unfinished_lines import LOOKS_CUT, is_shorter_form
from gpuledger.models.errors import Refusal
from gpuledger.models.exports.slurm import REASON_PREFIX
from gpuledger.models.ledger.tables.common import EVENTS
from gpuledger.models.ledger.tables.slurm import INSTANCES, NODE_REPORTS, NODE_SIZES

REASONS_HEADER = re.compile(r"^REASON +USER +TIMESTAMP +(STATE +)?NODELIST *$", re.MULTILINE | re.IGNORECASE)
_REASONS_ROW = re.compile(
    r"(?P<reason>.*?) \S+ +(?P<since>\d{4}-\d\S+|\d{10}|Unknown) +(?:(?P<state>\S+) +)?(?P<names>\S+)"
)
# A directory's user names may hold an @ or a space, and a reason may quote an earlier stamp.
_REASON = re.compile(r"(.*) \[[^\n\[\]]{0,256}@([^\]\n@]{1,40})\]", re.DOTALL)
_AFTER_REASON = re.compile(r"(?:\n +|(?<=\]) +)(?:Comment|Extra)=")
# On a line of its own, since a reason or a comment may quote one.
_INSTANCE = re.compile(r"^ {3}InstanceId=(\S+)", re.MULTILINE)
_PARAGRAPH_LINES = 1_000
_BOOT = {"origin": "node", "kind": "boot", "repeats": 1, "message": "Slurm lists this BootTime"}


@dataclass(frozen=True)
class Listed:
    """One entry of a listing, still as text."""

    line: int | None
    names: str | None
    state: str | None
    reason: str | None
    since: str | None
    resources: str | None = None
    last_busy: str | None = None
    instance_id: str | None = None
    boot_time: str | None = None
    partitions: str | None = None


def paragraphs(file: InputFile, opening: str) -> Iterator[tuple[int, str]]:
    """scontrol's entries, whether on one line or many, each with its first line's number."""
    first, lines = 0, list[str]()
    for number, line in enumerate(file.lines(), 1):
        if line.startswith(opening):
            if lines:
                yield first, "\n".join(lines)
            first, lines = number, [line]
        elif lines and len(lines) < _PARAGRAPH_LINES:
            lines.append(line)
    if lines:
        yield first, "\n".join(lines)


def from_scontrol(file: InputFile) -> Iterator[Listed]:
    for line, text in paragraphs(file, "NodeName="):
        settings, _, rest = text.partition(" Reason=")
        values = {
            key: value for key, _, value in (word.partition("=") for word in reversed(settings.split()))
        }
        reason = _REASON.match(_AFTER_REASON.split(rest[:4096], 1)[0])
        instance = _INSTANCE.search(text)
        yield Listed(
            line,
            values.get("NodeName"),
            values.get("State"),
            # A reason of several lines has its stamp on the first.
            reason[1] if reason else None,
            reason[2] if reason else None,
            values.get("Gres"),
            values.get("LastBusyTime"),
            instance[1] if instance else None,
            values.get("BootTime"),
            values.get("Partitions"),
        )


def from_reasons(file: InputFile, landing: Landing) -> Iterator[Listed]:
    """Without -l, `sinfo -R` does not tell a drain from a node that is down; the event table will."""
    is_below_header, has_states, above = False, False, ""
    lines = b"".join(file.blocks()).decode(errors="replace").split("\n")
    for number, line in enumerate(lines, 1):
        if header := REASONS_HEADER.match(line):
            is_below_header, has_states = True, bool(header[1])
        elif is_below_header and (row := _REASONS_ROW.fullmatch(" ".join(line.split())[:4096])):
            # The line may stop in its state, which then passes for the names.
            is_cut = is_shorter_form(row["names"], above) or (has_states and not row["state"])
            if number == len(lines) and is_cut:
                landing.records_read += 1
                landing.reject(number, LOOKS_CUT, line)
                return
            above = above if "[" in row["names"] else row["names"]
            yield Listed(number, row["names"], row["state"] or "drain", row["reason"], row["since"])
        elif is_below_header and len(line.split()) > 3 and not re.search(r"\d\d:\d\d:\d\d \d{4}$", line):
            landing.records_read += 1
            landing.reject(number, f"it is not a dated line of sinfo -R. {SAVE_NODES}", line)


def from_table(file: InputFile, layout: Layout, landing: Landing) -> Iterator[Listed]:
    if not layout.has("timestamp"):
        raise Refusal(f"It does not say since when nodes are in their state. {SAVE_NODES}")
    columns = ["nodelist", "state", "reason", "timestamp", "gres"]
    for frame in records(file, layout, set(columns), landing):
        landing.records_read -= len(frame)
        yield from (Listed(*row) for row in frame.select("line", *columns).iter_rows())


def from_json(file: InputFile) -> Iterator[Listed]:
    """Since Slurm 23.02 sinfo groups its nodes; before that, and in scontrol, each stands alone."""
    is_grouped = '"sinfo"' in file.head()
    for item in map(decoded, document_items(file, "sinfo" if is_grouped else "nodes", SAVE_NODES)):
        if is_grouped:
            yield Listed(
                None,
                _joined(list_at(item, "nodes", "nodes"), ","),
                _joined(list_at(item, "node", "state"), "+"),
                text_at(item, "reason", "description"),
                text_at(item, "reason", "time"),
                text_at(item, "gres", "total"),
            )
        else:
            yield Listed(
                None,
                text_at(item, "name"),
                _joined(list_at(item, "state") + list_at(item, "state_flags"), "+"),
                *(text_at(item, key) for key in ("reason", "reason_changed_at", "gres", "last_busy")),
                *(text_at(item, key) for key in ("instance_id", "boot_time")),
            )


def land(entries: Iterable[Listed], landing: Landing, cluster: str | None = None) -> list[dict[str, Any]]:
    """Returns the reports of nodes that are draining, drained or down."""
    clock = fields.Clock(landing, SAVE_NODES)
    reports, sizes, instances, boots, expander = [], [], [], [], fields.Expander()
    for entry in entries:
        landing.records_read += 1
        try:
            hosts = expander.expand(entry.names or "")
            if not hosts or not entry.state:
                raise ValueError("it names no node or no state")
            report = _report(entry, clock)
        except ValueError as error:
            landing.reject(entry.line, str(error), f"{entry.names} {entry.state} {entry.reason}")
            continue
        for part in node_states.unknown_parts(entry.state):
            landing.unrecognised("Slurm node state", part, len(hosts))
        places = [{"cluster": cluster, "host": host, "line": entry.line} for host in hosts]
        reports += [place | report for place in places if report]
        if entry.resources:
            size = {"gpus": fields.gpus_in(entry.resources), "model": fields.node_model_in(entry.resources)}
            observed_at = clock.time(entry.last_busy or "0")
            sizes += [{**place, **size, "observed_at": observed_at} for place in places]
        if entry.instance_id and (booted_at := clock.time(entry.boot_time or "0")):
            instances += [
                {**place, "instance_id": entry.instance_id, "booted_at": booted_at} for place in places
            ]
        # Nothing else in Slurm shows that a node which we drained was power cycled.
        if (entry.reason or "").startswith(REASON_PREFIX) and (
            booted_at := clock.time(entry.boot_time or "0")
        ):
            boots += [place | _BOOT | {"occurred_at": booted_at} for place in places]
    landing.add(EVENTS, boots, counted=False)
    landing.add(INSTANCES, instances, counted=False)
    landing.add(NODE_REPORTS, reports)
    landing.add(NODE_SIZES, sizes)
    return reports


def _report(entry: Listed, clock: fields.Clock) -> dict[str, Any]:
    state = (entry.state or "").upper()
    if not node_states.is_held(state):
        return {}
    since = clock.time(entry.since or "0")
    if since is None:
        if entry.since and entry.since.lower() not in fields.NO_TIME:
            raise ValueError(f"{entry.since[:60]!r} is not a time")
        return {}
    # The stamp dates the request. That the node is idle now does not say it was then.
    last_busy = clock.time(entry.last_busy or "0")
    was_idle = state.startswith("IDLE") and "COMPLETING" not in state and last_busy and last_busy < since
    return {
        "occurred_at": since,
        "action": "down" if state.startswith("DOWN") else "drained" if was_idle else "drain",
        "is_logged": False,
        "reason": entry.reason,
        "message": f"Listed as {entry.state}",
    }


def _joined(values: list[Any], separator: str) -> str:
    return separator.join(map(str, values))
