"""Fingerprints of what a snapshot was derived with, to tell when it needs deriving again."""

from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import duckdb

from gpuledger.models import rules
from gpuledger.models.ledger import schema
from gpuledger.models.settings import Settings

# The settings that derived tables depend on.
RULE_SETTINGS = {"cluster", "aliases", "xid", "reason"}


@cache
def code_edition() -> str:
    files = [*Path(__file__).parents[1].rglob("*.sql"), *Path(rules.__file__).parent.glob("*.csv")]
    return sha256(b"".join(sorted(path.read_bytes() for path in files))).hexdigest()


def rules_edition(settings: Settings) -> str:
    return sha256(settings.model_dump_json(include=RULE_SETTINGS).encode()).hexdigest()


def engine_edition() -> str:
    """Ids and marks are DuckDB's hashes, which its versions may compute differently."""
    return f"{version('gpuledger')}/{schema.FORMAT_VERSION}/{duckdb.__version__}"


def editions(settings: Settings) -> dict[str, str]:
    """By their keys in `meta`."""
    return {
        "code_edition": code_edition(),
        "rules_edition": rules_edition(settings),
        "engine_edition": engine_edition(),
    }
