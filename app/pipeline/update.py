"""Source, parse, land, derive, publish."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuledger.ingest.io.files import InputFile, find_files
from gpuledger.ingest.landing import Batch, Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import reader_for
from gpuledger.ingest.store.writer import writing
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder, sql_text
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import Stage
from gpuledger.queries.build.refresh import refresh
from gpuledger.queries.build.retention import hide_pruned

Notify = Callable[[str], None]


@contextmanager
def updating(
    ledger: Path,
    settings: Settings,
    notify: Notify = lambda _: None,
    *,
    shrink: bool = False,
    derive_with: Stage = refresh,
) -> Iterator[Batch]:
    """Land sources in the batch. Leaving without an error derives and publishes them together.

    Whoever changes landed tables other than through the batch must pass `derive_with=derive`.
    """
    with writing(LedgerFolder(ledger), notify, shrink=shrink) as connection:
        connection.execute(f"set memory_limit = {sql_text(settings.database_memory)}")
        batch = Batch(connection)
        yield batch
        batch.merge()
        batch.forget_settled_refusals()
        derive_with(connection, settings)
        hide_pruned(connection)


def land_file(batch: Batch, kind: str, file: InputFile, options: ReadOptions) -> Landing:
    reader = reader_for(kind)
    options.progress(f"Reading {file.name}")
    try:
        with batch.source(kind, file.name, options) as landing:
            reader.read(file.in_encoding(options.encoding), landing)
            if landing.rejects and not landing.rows_kept:
                first = landing.rejects[0]
                place = f"Line {first['line']}: " if first["line"] else ""
                raise Refusal(f"No record could be read as {kind}. {place}{first['reason']}")
    except Refusal as refusal:
        raise Refusal(f"{file.name}: {refusal}") from refusal
    return landing


def land_files(batch: Batch, kind: str, sources: Iterable[str], options: ReadOptions) -> list[Landing]:
    with ExitStack() as cleanup:
        return [land_file(batch, kind, file, options) for file in files_to_land(kind, sources, cleanup)]


def files_to_land(kind: str, sources: Iterable[str], cleanup: ExitStack) -> list[InputFile]:
    reader_for(kind)
    if not (files := find_files(sources, cleanup)):
        raise Refusal("There are no files in that folder. Check the path.")
    return files
