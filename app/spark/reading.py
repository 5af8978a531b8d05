"""Parses files in tasks. Each task lands its files in a ledger of its own, which the driver takes in."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet

from gpuledger.app.pipeline.auto import Outcome, land_any, land_folder
from gpuledger.app.pipeline.update import files_to_land, land_file
from gpuledger.app.spark.session import Spark, task_database
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import AUTO, BUFFERED_ROWS, Batch, Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import recognise
from gpuledger.ingest.sources.kernel.resume import bookmark_name
from gpuledger.ingest.store.merge import stored
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import sql_text
from gpuledger.models.ledger.tables import landed_tables

# Several for each core, so that one slow task holds up little.
TASKS_PER_CORE = 2
_META = "meta.parquet"
_REPORTED = ("records_read", "rows_kept", "records_rejected", "notices", "rejects", "cursors")


@dataclass(frozen=True)
class Parsed:
    folder: Path
    # For each file read: its kind, its name, and what its Landing reports.
    reports: list[tuple[str, str, dict[str, Any]]]
    skipped: dict[str, str]
    failures: dict[str, str]


def land_in_tasks(
    spark: Spark, batch: Batch, kind: str, sources: Iterable[str], options: ReadOptions
) -> Outcome:
    if kind == AUTO:
        return land_folder(batch, sources, options, partial(_land, spark, kind))
    with ExitStack() as cleanup:
        return _land(spark, kind, batch, files_to_land(kind, sources, cleanup), options)


def _land(spark: Spark, kind: str, batch: Batch, files: list[InputFile], options: ReadOptions) -> Outcome:
    if pipes := [file.name for file in files if not file.is_regular]:
        raise Refusal(f"Executors cannot read {pipes[0]}. Save it to a file that they share.")
    options.progress(f"Reading {len(files):,} files in Spark")
    files = [replace(file, path=file.path.absolute()) for file in files]
    batch.connection.execute(f"copy landed.meta to {sql_text(spark.scratch / _META)}")
    parse = partial(_parse, spark.scratch, kind, replace(options, progress=_unseen))
    outcome = Outcome()
    for parsed in spark.run("reading files", parse, _shares(spark, kind, files)):
        outcome.landings += _take_in(batch, parsed, options)
        outcome.skipped |= parsed.skipped
        outcome.failures |= parsed.failures
    places = {file.name: place for place, file in enumerate(files)}
    outcome.landings.sort(key=lambda landing: places[landing.source])
    return outcome


def _unseen(progress: str) -> None:
    """A task has no terminal."""


def _shares(spark: Spark, kind: str, files: list[InputFile]) -> list[list[InputFile]]:
    """The files of each task, about equal in size."""
    tasks = min(len(files), TASKS_PER_CORE * max(2, spark.context.defaultParallelism))
    slices = [files[first::tasks] for first in range(tasks)]
    keys = {
        name: key
        for found in spark.run("looking at files", partial(_keys, kind), slices)
        for name, key in found
    }
    groups: dict[str, list[InputFile]] = defaultdict(list)
    for file in files:
        groups[keys[file.name]].append(file)
    shares: list[list[InputFile]] = [[] for _ in range(tasks)]
    sizes = [0] * tasks
    for group in sorted(groups.values(), key=_bytes_in, reverse=True):
        lightest = sizes.index(min(sizes))
        shares[lightest] += group
        sizes[lightest] += _bytes_in(group)
    return [share for share in shares if share]


def _bytes_in(files: list[InputFile]) -> int:
    return sum(file.path.stat().st_size + 1 for file in files)


def _keys(kind: str, files: list[InputFile]) -> list[tuple[str, str]]:
    """Kernel logs that begin alike may be one log that grew, so they share a key and are read in order."""
    keys = {file.name: file.name for file in files}
    for file in files:
        if not os.path.lexists(file.path):
            raise Refusal(f"An executor cannot see {file.name}. Keep the input in a folder that all share.")
        # Reading it will report what is wrong with it.
        with suppress(Exception):
            if (recognise(file) if kind == AUTO else kind) == "kernel":
                keys[file.name] = bookmark_name(file.head())
    return list(keys.items())


def _parse(scratch: Path, kind: str, options: ReadOptions, files: list[InputFile]) -> Parsed:
    with task_database(scratch) as (connection, folder):
        schema.bring_up_to_date(connection)
        connection.execute(f"delete from landed.meta; copy landed.meta from {sql_text(scratch / _META)}")
        batch, outcome = Batch(connection), Outcome()
        for file in files:
            if kind == AUTO:
                land_any(batch, kind, file, options, outcome)
            else:
                land_file(batch, kind, file, options)
        batch.merge()
        for table in landed_tables():
            connection.execute(f"copy {stored(table)} to {sql_text(folder / f'{table.name}.parquet')}")
    reports = [
        (
            landing.kind,
            landing.source,
            {name: getattr(landing, name) for name in _REPORTED} | {"rejects": landing.rejects[:1]},
        )
        for landing in batch.landings
    ]
    return Parsed(folder, reports, outcome.skipped, outcome.failures)


def _take_in(batch: Batch, parsed: Parsed, options: ReadOptions) -> list[Landing]:
    for table in landed_tables():
        with pyarrow.parquet.ParquetFile(parsed.folder / f"{table.name}.parquet") as file:
            for rows in file.iter_batches(BUFFERED_ROWS):
                batch.hold(table, pl.DataFrame(rows))
    landings = []
    for kind, source, report in parsed.reports:
        landing = Landing(batch, kind, source, options)
        vars(landing).update(report)
        for name, value in landing.stored_cursors().items():
            schema.write_meta(batch.connection, name, value)
        landings.append(landing)
    batch.landings += landings
    return landings
