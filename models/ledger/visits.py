"""When `sync` last found nothing new. Such a round publishes nothing, so the snapshot cannot tell."""

from contextlib import suppress
from datetime import datetime

import msgspec

from gpuledger.models.ledger.storage import LedgerFolder, write_atomically


class Visit(msgspec.Struct):
    at: datetime | None = None
    sources: list[str] = []


def read_visit(folder: LedgerFolder) -> Visit:
    """Without the file, a source can only look staler than it is."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(folder.last_visit.read_bytes(), type=Visit)
    return Visit()


def write_visit(folder: LedgerFolder, visit: Visit) -> None:
    write_atomically(folder.last_visit, msgspec.json.encode(visit).decode())
