"""Saved output about nodes: the event table, reservations, and listings of their present state."""

import re
from collections.abc import Callable

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import node_events, node_listing, reservations
from gpuledger.ingest.sources.slurm.advice import SAVE_EVENTS
from gpuledger.ingest.sources.slurm.json_values import opening
from gpuledger.ingest.sources.slurm.layout import Layout, find_layout
from gpuledger.models.errors import Refusal

Reader = Callable[[Landing], object]


def recognises(file: InputFile) -> bool:
    head = file.head()
    layout = find_layout(head)
    # An outage list may have the same columns, but not under Slurm's headings.
    if layout and layout.has("start") and not re.search(r"(?i)time_?start|stateraw|cluster ?nodes", head):
        return False
    return _reader(file) is not None


def read(file: InputFile, landing: Landing) -> None:
    reader = _reader(file)
    if reader is None:
        raise Refusal(
            f"It is not Slurm's list of events, reservations or nodes with its header. {SAVE_EVENTS}"
        )
    reader(landing)


def _reader(file: InputFile) -> Reader | None:
    head = file.head()
    if (layout := find_layout(head)) and (reader := _table_reader(file, layout)):
        return reader
    if "ReservationName=" in head and re.search(r"^ReservationName=\S+ StartTime=", head, re.MULTILINE):
        return lambda landing: reservations.read_listing(file, landing)
    if " CPUAlloc=" in head and re.search(r"^NodeName=", head, re.MULTILINE):
        return lambda landing: node_listing.land(node_listing.from_scontrol(file), landing)
    if "TIMESTAMP" in head.upper() and node_listing.REASONS_HEADER.search(head):
        return lambda landing: node_listing.land(node_listing.from_reasons(file, landing), landing)
    if opening(head) is not None and re.search(r'"reason_changed_at"|"sinfo"\s*:\s*\[', head):
        return lambda landing: node_listing.land(node_listing.from_json(file), landing)
    return None


def _table_reader(file: InputFile, layout: Layout) -> Reader | None:
    if layout.has("jobid") or layout.has("jobidraw"):
        return None
    if layout.has("unusedwall") or layout.has("flags", "start"):
        return lambda landing: reservations.read_table(file, layout, landing)
    if layout.has("nodename") and (layout.has("start") or layout.has("state", "reason")):
        return lambda landing: node_events.read(file, layout, landing)
    if layout.has("nodelist", "state"):
        return lambda landing: node_listing.land(node_listing.from_table(file, layout, landing), landing)
    return None
