"""Parses files in tasks, which leave their rows in the batch's spool."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuledger.app.pipeline.auto import Outcome, land_any, land_folder
from gpuledger.app.pipeline.update import files_to_land, land_file
from gpuledger.app.spark.session import Spark, task_database
from gpuledger.ingest.batch import AUTO, Batch
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.io.follow import Content
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.reloading import LOG, KnownLoads, keys_of
from gpuledger.ingest.sources import recognise
from gpuledger.ingest.store.spool import Spool
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema

# Several for each core, so that one slow task holds up little.
TASKS_PER_CORE = 2
# Rows beyond this go through files, and not through Spark's driver.
_BYTES_RETURNED = 1024**2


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
    shares = _shares(spark, kind, files, batch)
    parse = partial(_parse, spark.scratch, kind, replace(options, progress=_unseen), batch.known)
    outcome = Outcome()
    for parsed in spark.run("reading files", parse, shares):
        outcome.landings += parsed.landings
        outcome.skipped |= parsed.skipped
        outcome.failures |= parsed.failures
    places = {file.name: place for place, file in enumerate(files)}
    outcome.landings.sort(key=lambda landing: places[landing.source])
    for landing in outcome.landings:
        batch.accept(landing)
    return outcome


def _unseen(progress: str) -> None:
    """A task has no terminal."""


def _shares(spark: Spark, kind: str, files: list[InputFile], batch: Batch) -> list[list[InputFile]]:
    """The files of each task, about equal in size. Looks up their earlier loads on the way."""
    tasks = min(len(files), TASKS_PER_CORE * max(2, spark.context.defaultParallelism))
    slices = [files[first::tasks] for first in range(tasks)]
    looks = [look for found in spark.run("looking at files", partial(_look, kind), slices) for look in found]
    batch.known.fetch(batch.connection, (key for _, _, keys in looks for key in keys))
    group_of = {name: group for name, group, _ in looks}
    groups: dict[str, list[InputFile]] = defaultdict(list)
    for file in files:
        groups[group_of[file.name]].append(file)
    shares: list[list[InputFile]] = [[] for _ in range(tasks)]
    sizes = [0] * tasks
    for group in sorted(groups.values(), key=_bytes_in, reverse=True):
        lightest = sizes.index(min(sizes))
        shares[lightest] += group
        sizes[lightest] += _bytes_in(group)
    return [share for share in shares if share]


def _bytes_in(files: list[InputFile]) -> int:
    return sum(file.path.stat().st_size + 1 for file in files)


def _look(kind: str, files: list[InputFile]) -> list[tuple[str, str, list[str]]]:
    """Each file's name, its group and its keys among the loads.

    Kernel logs that begin alike may be one log that grew, so they share a group and are read in order.
    """
    looks = []
    for file in files:
        if not os.path.lexists(file.path):
            raise Refusal(f"An executor cannot see {file.name}. Keep the input in a folder that all share.")
        group, keys = file.name, []
        # Reading it will report what is wrong with it.
        with suppress(Exception):
            keys = keys_of(Content(file))
            if (recognise(file) if kind == AUTO else kind) == LOG:
                group = file.head().partition("\n")[0][:256]
        looks.append((file.name, group, keys))
    return looks


def _parse(
    scratch: Path, kind: str, options: ReadOptions, known: KnownLoads, files: list[InputFile]
) -> Outcome:
    with task_database(scratch) as (connection, folder):
        schema.bring_up_to_date(connection)
        batch, outcome = Batch(connection, Spool(folder, _BYTES_RETURNED)), Outcome()
        batch.known = known
        for file in files:
            if kind == AUTO:
                land_any(batch, kind, file, options, outcome)
            else:
                outcome.landings.append(land_file(batch, kind, file, options))
    return outcome
