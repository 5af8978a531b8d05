"""Runs a table reader without deriving, so that a case costs milliseconds."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app.pipeline.update import land_file
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Batch
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import reader_for


class _Kept(Batch):
    def __init__(self):
        super().__init__(connection=None)
        self.rows = []

    def hold(self, table, frame):
        if table.name not in ("rejects", "readings"):
            self.rows += frame.drop(
                "source", "line", "load_id", "observed_at", "is_unfinished", strict=False
            ).to_dicts()


def _with_file(content, action):
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return action(InputFile(path, path.name))


def parse(kind, content, **options):
    """The rows that the file lands, and its Landing."""
    batch, options = _Kept(), ReadOptions(**{"timezone": "UTC", **options})
    landing = _with_file(content, lambda file: land_file(batch, kind, file, options))
    return batch.rows, landing


def values(kind, content, *columns, **options):
    return [tuple(row[name] for name in columns) for row in parse(kind, content, **options)[0]]


def reasons(kind, content, **options):
    return [(reject["line"], reject["reason"]) for reject in parse(kind, content, **options)[1].rejects]


def is_recognised(kind, content):
    return _with_file(content, reader_for(kind).recognises)
