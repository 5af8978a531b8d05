"""A real ledger in a temporary folder, and the ways that tests fill and read it."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.settings import Settings
from gpuledger.queries.ledger import Ledger

FIXTURES = Path(__file__).parents[1] / "fixtures"
PUBLIC_DATA = Path(__file__).parents[3] / "shared" / "data"
T0 = datetime(2026, 3, 2, tzinfo=UTC)


def at(days=0, hours=0, minutes=0, seconds=0):
    return T0 + timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def public_data(name):
    """A folder of other people's data, which this repository may not hold."""
    if not (PUBLIC_DATA / name).exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return PUBLIC_DATA / name


class Site:
    def __init__(self, root):
        self.root = root
        self.root.mkdir(parents=True, exist_ok=True)
        self.folder = root / "ledger"
        self.settings = Settings()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def ingest(self, kind, *paths, **options):
        """Returns a Landing for each file."""
        with updating(self.folder, self.settings) as batch:
            return land_files(batch, kind, map(str, paths), ReadOptions(**{"timezone": "UTC", **options}))

    def land(self, *facts, cluster="lab"):
        """Land (table, row) pairs directly."""
        with (
            updating(self.folder, self.settings) as batch,
            batch.source("test", "test", ReadOptions()) as landing,
        ):
            for table in {table.name: table for table, _ in facts}.values():
                landing.add(table, [{"cluster": cluster, **row} for each, row in facts if each is table])
        return self

    def open(self):
        return Ledger(self.folder)

    def rows(self, sql, **parameters):
        with self.open() as ledger:
            return ledger.rows(sql, **parameters)

    def tuples(self, sql, **parameters):
        return [tuple(row.values()) for row in self.rows(sql, **parameters)]

    def run(self, *arguments, stdin=None, env=None):
        """The command line, in a process of its own."""
        return subprocess.run(
            [sys.executable, "-m", "gpuledger", "--ledger", str(self.folder), *map(str, arguments)],
            cwd=self.root,
            input=stdin,
            env={**os.environ, "TZ": "UTC", **(env or {})},
            capture_output=True,
            text=True,
            timeout=600,
        )

    def json(self, *arguments):
        result = self.run(*arguments, "--format", "json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
