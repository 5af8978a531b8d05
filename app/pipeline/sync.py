"""Collects from every source in the settings."""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from gpuledger.app.pipeline.auto import Outcome, land_any
from gpuledger.app.pipeline.compaction import compact_when_due
from gpuledger.app.pipeline.update import Notify, updating
from gpuledger.ingest.io.files import InputFile, find_files
from gpuledger.ingest.landing import AUTO, Batch
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import reader_for
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.settings import Settings
from gpuledger.models.settings.files import FileSource

# For each section of the settings, the kind in `readings` and the module that has `collect(source, landing)`.
COLLECTORS = {
    "slurm": ("slurm", "gpuledger.ingest.sources.slurm.collect"),
    "kubernetes": ("k8s", "gpuledger.ingest.sources.k8s.collect"),
    "prometheus": ("prometheus", "gpuledger.ingest.sources.prometheus"),
}
FAILURES_STORED_PER_PATH = 20
_STOP_CHECK_SECONDS = 0.2


class Stopped(BaseException):
    """Raised by a progress callback to end a round early. Sources read to their end are published."""


def require_sources(settings: Settings) -> None:
    if not any(getattr(settings, section) for section in ("files", *COLLECTORS)):
        raise Refusal(
            "No source is configured. Add [[slurm]], [[kubernetes]], [[prometheus]] or [[files]] "
            "to gpuledger.toml; `gpuledger init` writes one with examples."
        )


def sync_round(ledger: Path, settings: Settings, notify: Notify, progress: Notify) -> Outcome:
    """Read every source once, and publish what could be read."""
    outcome = Outcome()
    options = ReadOptions(timezone=settings.timezone, progress=progress)
    with updating(ledger, settings, notify) as batch, suppress(Stopped):
        _collect_servers(batch, settings, options, outcome)
        for source in settings.files:
            for path in source.paths:
                _collect_files(batch, source, str(path), options, outcome)
        batch.forget_old_failures()
        progress("Deriving")
    if settings.alertmanager or settings.alerts.metrics_file:
        from gpuledger.app.monitoring.announce import after_round

        after_round(ledger, settings, outcome)
    with suppress(Stopped), outcome.surviving("retention"):
        progress("Applying retention")
        compact_when_due(ledger, settings, notify)
    return outcome


def repeat(action: Callable[[], None], every: timedelta, should_stop: Callable[[], bool]) -> None:
    """Start to start. A round that overruns is followed at once by one round, not by a backlog."""
    while not should_stop():
        due = time.monotonic() + every.total_seconds()
        action()
        while not should_stop() and (left := due - time.monotonic()) > 0:
            time.sleep(min(left, _STOP_CHECK_SECONDS))


def _collect_servers(batch: Batch, settings: Settings, common: ReadOptions, outcome: Outcome) -> None:
    for section, (kind, module) in COLLECTORS.items():
        for source in getattr(settings, section):
            options = replace(common, cluster=source.cluster)
            options.progress(f"Collecting from {source.name}")
            attempt = Outcome()
            with attempt.surviving(source.name):
                with batch.source(kind, source.name, options) as landing:
                    import_module(module).collect(source, landing)
                outcome.landings.append(landing)
            for error in attempt.failures.values():
                batch.record_failure(kind, source.name, options, error)
            outcome.failures |= attempt.failures


def _collect_files(
    batch: Batch, source: FileSource, path: str, common: ReadOptions, outcome: Outcome
) -> None:
    """Failures are stored under the configured path, so that mending or removing a file clears them."""
    options = replace(
        common,
        cluster=source.cluster,
        timezone=source.timezone or common.timezone,
        host=source.host,
        date_order=source.date_order,
        encoding=source.encoding,
        columns=source.columns,
    )
    attempt = Outcome(landings=outcome.landings, skipped=outcome.skipped)
    with attempt.surviving(path):
        _land_changed(batch, source.kind, path, options, attempt)
    outcome.failures |= attempt.failures
    errors = [error if name == path else f"{name}: {error}" for name, error in attempt.failures.items()]
    if errors:
        batch.record_failure("files", path, options, "\n".join(errors[:FAILURES_STORED_PER_PATH]))
    else:
        with batch.source("files", path, options):
            pass


def _land_changed(batch: Batch, kind: str, path: str, options: ReadOptions, outcome: Outcome) -> None:
    if kind != AUTO:
        reader_for(kind)
    memory = _memory_name(kind, path, options)
    before: dict[str, str] = json.loads(schema.read_meta(batch.connection, memory) or "{}")
    with ExitStack() as cleanup:
        # Taken before reading, so that lines written meanwhile are read next round.
        stamps = {file: _stamp(file) for file in find_files([path], cleanup)}
        done = {file.name: stamp for file, stamp in stamps.items() if before.get(file.name) == stamp}
        cleanup.callback(lambda: schema.write_meta(batch.connection, memory, json.dumps(done)))
        for file, stamp in stamps.items():
            if stamp and file.name not in done:
                land_any(batch, kind, file, options, outcome)
                if file.name not in outcome.failures:
                    done[file.name] = stamp


def _memory_name(kind: str, path: str, options: ReadOptions) -> str:
    """Other options, or a newer gpuledger, may read the same file differently."""
    how = (version("gpuledger"), kind, options.cluster, options.timezone, options.host, options.date_order)
    digest = hashlib.sha256(
        json.dumps([*how, options.encoding, sorted(options.columns.items()), path]).encode()
    )
    return f"files/{digest.hexdigest()[:16]}"


def _stamp(file: InputFile) -> str | None:
    """None for a file that log rotation has just taken away."""
    try:
        status = file.path.stat()
    except FileNotFoundError:
        return None
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ino}"
