"""The hooks that `apply` has run, from the audit trail, which no rebuild or `forget` changes."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Final, Literal

import msgspec

from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.queries.exclusions.audit import audit_trail

# The steps of the ladder that boot a host.
RESTARTS: Final = ("reboot", "power cycle", "rebuild")
CHECKPOINT: Final = "checkpoint"
# `apply` stated an RMA, at the top of the ladder.
HOLD: Final = "hold"


@dataclass(frozen=True)
class HookRun:
    cluster: str
    host: str
    # A step of the ladder, or one of the two above.
    step: str
    # The family of the fault, or the attempt that was asked.
    subject: str
    started_at: datetime
    # Until then its work may be going on.
    settled_at: datetime
    # It stays `started` if `apply` was killed.
    outcome: Literal["started", "ran", "failed"] = "started"
    ended_at: datetime | None = None
    # Of a checkpoint: all of the job's listed hosts, for which one request speaks.
    hosts: tuple[str, ...] = ()


def hook_runs(folder: Path) -> list[HookRun]:
    """Each run as last reported, oldest first."""
    runs = (
        msgspec.convert(action["hook"], HookRun)
        for record in audit_trail(folder)
        for action in record.actions
        if "hook" in action
    )
    return list(
        {(run.cluster, run.host, run.step, run.subject, run.started_at): run for run in runs}.values()
    )


def restored_at(folder: LedgerFolder) -> datetime | None:
    """When the ledger last came from a backup, which lacks what was done after it."""
    mark = folder.restore_mark
    return datetime.fromisoformat(mark.read_text()) if mark.exists() else None
