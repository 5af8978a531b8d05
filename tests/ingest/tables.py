"""Runs a table reader without deriving, so that a case costs milliseconds."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app.pipeline.update import land_file
from gpuledger.ingest.batch import Batch
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import reader_for
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import connect

_PROVENANCE = ("source", "line", "load_id", "observed_at", "is_unfinished")


@cache
def empty_ledger():
    connection = connect()
    schema.bring_up_to_date(connection)
    return connection


def _with_file(content, action):
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return action(InputFile(path, path.name))


def parse(kind, content, **options):
    """The rows that the file lands, and its Landing."""
    batch, options = Batch(empty_ledger()), ReadOptions(**{"timezone": "UTC", **options})
    landing = _with_file(content, lambda file: land_file(batch, kind, file, options))
    frames = [frame for table, frame in landing.parts if table != "rejects"]
    return [row for frame in frames for row in frame.drop(*_PROVENANCE, strict=False).to_dicts()], landing


def values(kind, content, *columns, **options):
    return [tuple(row[name] for name in columns) for row in parse(kind, content, **options)[0]]


def reasons(kind, content, **options):
    return [(reject["line"], reject["reason"]) for reject in parse(kind, content, **options)[1].rejects]


def is_recognised(kind, content):
    return _with_file(content, reader_for(kind).recognises)
