"""Maintenance reservations, from `sacctmgr show reservation` or `scontrol show reservation`."""

import re
from collections.abc import Iterable

import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import fields
from gpuledger.ingest.sources.slurm.advice import SAVE_RESERVATIONS
from gpuledger.ingest.sources.slurm.layout import Layout
from gpuledger.ingest.sources.slurm.node_listing import paragraphs
from gpuledger.ingest.sources.slurm.tabular import records
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import NODE_RECORDS

_KEYS = {
    "name": "ReservationName",
    "start": "StartTime",
    "end": "EndTime",
    "flags": "Flags",
    "nodename": "Nodes",
}
_COLUMNS = {"cluster", *_KEYS}


def read_table(file: InputFile, layout: Layout, landing: Landing) -> None:
    if not layout.has("start", "end", "flags", "nodename"):
        raise Refusal(f"Its reservations lack their times, Flags or nodes. {SAVE_RESERVATIONS}")
    _land(records(file, layout, _COLUMNS, landing), file, landing)


def read_listing(file: InputFile, landing: Landing) -> None:
    rows = [
        {
            "line": line,
            **{
                name: found[1] for name, key in _KEYS.items() if (found := re.search(rf"\b{key}=(\S+)", text))
            },
        }
        for line, text in paragraphs(file, "ReservationName=")
    ]
    landing.records_read += len(rows)
    _land([pl.DataFrame(rows, {**dict.fromkeys(_COLUMNS, pl.String), "line": pl.Int64})], file, landing)


def _land(frames: Iterable[pl.DataFrame], file: InputFile, landing: Landing) -> None:
    """What lay ahead when the list was saved is only a plan: reservations are often deleted early."""
    options = landing.options
    saved_at = min(filter(None, (file.modified_at, options.until, options.now))).replace(microsecond=0)
    clock = fields.Clock(landing, SAVE_RESERVATIONS)
    for frame in frames:
        if frame["flags"].str.ends_with("+").any():
            raise Refusal(f"Its flags are cut off. {SAVE_RESERVATIONS}")
        frame = frame.filter(pl.col("flags").str.contains(r"(?i)\bMAINT\b"))
        frame = clock.with_span(frame, pl.Series([None] * len(frame), dtype=pl.Int64)).with_columns(
            host=fields.host_lists(frame["nodename"], SAVE_RESERVATIONS)
        )
        faults = {
            "its Start or End is not a time": pl.col("started_at").is_null() | pl.col("ended_at").is_null(),
            "it ends before it starts": pl.col("ended_at") < pl.col("started_at"),
            "it names no nodes": pl.col("host").is_null(),
        }
        begun = fields.without_faulty(frame, faults, landing).filter(pl.col("started_at") < saved_at)
        rows = begun.explode("host").select(
            "cluster",
            "line",
            "host",
            "started_at",
            ended_at=pl.min_horizontal("ended_at", pl.lit(saved_at)),
            origin=pl.lit("reservation"),
            state=pl.lit("drained"),
            is_planned=pl.lit(True),
            reason=pl.concat_str(pl.lit("maintenance reservation"), "name", separator=" ", ignore_nulls=True),
        )
        if len(begun):
            landing.add(NODE_RECORDS, rows)
