"""Fingerprints of what a snapshot was derived with, to tell when it needs deriving again."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from gpuledger.models import rules
from gpuledger.models.settings import Settings

# The settings that derived tables depend on.
RULE_SETTINGS = {"cluster", "aliases", "xid", "reason"}


@cache
def code_edition() -> str:
    files = [*Path(__file__).parent.rglob("*.sql"), *Path(rules.__file__).parent.glob("*.csv")]
    return sha256(b"".join(sorted(path.read_bytes() for path in files))).hexdigest()


def rules_edition(settings: Settings) -> str:
    return sha256(settings.model_dump_json(include=RULE_SETTINGS).encode()).hexdigest()
