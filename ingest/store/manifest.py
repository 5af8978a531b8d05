"""What one writer tells the next about the ledger's files, so that it need not read them whole."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from gpuledger.ingest.store.patching import Extent
from gpuledger.models.ledger.storage import LedgerFolder


@dataclass(frozen=True)
class Manifest:
    """States that the current snapshot equals the working file."""

    # Where the retired snapshot may differ from them. None for anywhere.
    stale_extents: list[Extent] | None = None

    @classmethod
    def load(cls, folder: LedgerFolder) -> Self | None:
        """The saved manifest, if it is from today and nothing has touched a file since."""
        with suppress(OSError, ValueError):
            fingerprint, extents = json.loads(folder.manifest.read_bytes())
            if fingerprint == _fingerprint(folder):
                return cls(extents and [(offset, length) for offset, length in extents])
        return None

    def save(self, folder: LedgerFolder) -> None:
        # If it is missing or cut short, the next writer is only slower.
        with suppress(OSError):
            folder.manifest.write_text(json.dumps([_fingerprint(folder), self.stale_extents]))


def _fingerprint(folder: LedgerFolder) -> str:
    """Each file's inode, size and change time, and the date: a failing disk alters none of those."""
    stats = map(os.stat, (folder.working_file, folder.current_link, *folder.numbered_snapshots()))
    return f"{datetime.now(UTC).date()} {[(each.st_ino, each.st_size, each.st_ctime_ns) for each in stats]}"
