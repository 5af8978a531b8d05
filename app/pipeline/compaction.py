"""Applies `[retention]`, and gives the freed space back."""

from pathlib import Path

from gpuledger.app.pipeline.opening import open_ledger
from gpuledger.app.pipeline.update import Notify, updating
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import derive
from gpuledger.queries.build.retention.horizons import due_horizons, have_moved
from gpuledger.queries.build.retention.pruning import prune
from gpuledger.queries.ledger import Ledger


def compact(ledger: Path, settings: Settings, notify: Notify) -> None:
    # Pruning asks the views what is still needed, so they must be this version's.
    open_ledger(ledger, settings, lambda _: None).close()
    folder = LedgerFolder(ledger)
    before = _megabytes(folder)
    with updating(ledger, settings, notify, shrink=True, derive_with=derive) as batch:
        horizons = due_horizons(batch.connection, settings.retention)
        deleted = prune(batch.connection, horizons)
    for subject, horizon in (("history", horizons.history), ("telemetry", horizons.telemetry)):
        if horizon:
            notify(f"Retention keeps {subject} from {horizon:%Y-%m-%d} on.")
    notify(
        f"Compacted {ledger} from {before:,.1f} to {_megabytes(folder):,.1f} MB; {deleted:,} rows deleted."
    )


def compact_when_due(ledger: Path, settings: Settings, notify: Notify) -> None:
    """At most once a day, and only when something has grown too old."""
    with Ledger(ledger) as published, published.cursor() as cursor:
        is_due = have_moved(cursor, settings.retention)
    if is_due:
        compact(ledger, settings, notify)


def _megabytes(folder: LedgerFolder) -> float:
    files = (folder.working_file, *folder.numbered_snapshots())
    return sum(path.stat().st_size for path in files if path.exists()) / 1e6
