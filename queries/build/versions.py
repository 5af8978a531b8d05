"""Fingerprints of what a snapshot was derived with, to tell when it needs deriving again."""

from functools import cache
from hashlib import sha256
from pathlib import Path

import duckdb

from gpuledger import models
from gpuledger.models.settings import Settings

# The settings that derived tables depend on.
RULE_SETTINGS = {"cluster", "aliases", "xid", "reason"}


@cache
def code_version() -> str:
    """Of all the code and data that deriving can use, and of DuckDB, whose hashes may change."""
    folders = (Path(__file__).parents[1], Path(models.__file__).parent)
    files = (
        path for folder in folders for kind in ("py", "sql", "csv") for path in folder.rglob(f"*.{kind}")
    )
    contents = sorted(path.read_bytes() for path in files)
    return sha256(b"".join([duckdb.__version__.encode(), *contents])).hexdigest()


def rules_version(settings: Settings) -> str:
    return sha256(settings.model_dump_json(include=RULE_SETTINGS).encode()).hexdigest()


def versions(settings: Settings) -> dict[str, str]:
    """By their keys in `meta`."""
    return {"code_version": code_version(), "rules_version": rules_version(settings)}
