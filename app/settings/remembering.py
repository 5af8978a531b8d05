"""Stores the settings with each write, and each change of them for `audit`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from duckdb import DuckDBPyConnection

from gpuledger.app.actions.audit import acting_user
from gpuledger.app.settings.choosing import choose_settings, copy_of, is_same_file, named_settings
from gpuledger.app.settings.recalling import Recalled, recall
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import SETTINGS_FILE
from gpuledger.models.settings import Settings
from gpuledger.models.settings.origin import Origin
from gpuledger.models.settings.remembered import Remembered, SettingsChange, write_change, write_remembered
from gpuledger.models.settings.secrets import public_values
from gpuledger.models.settings.text import describe_changes
from gpuledger.queries.build.versions import rules_version


@dataclass(frozen=True)
class SettingsUpdate:
    # What to derive with.
    settings: Settings
    has_changed: bool = False
    # To show once it is published.
    notices: list[str] = field(default_factory=list)


def remember(connection: DuckDBPyConnection, ledger: Path, settings: Settings) -> SettingsUpdate:
    """Call it in the writer's transaction, so that a snapshot holds the settings that it was derived with."""
    recalled, now = recall(connection), datetime.now(UTC)
    settings = _newest(ledger, recalled, settings)
    origin, old = settings.origin or Origin(), recalled.remembered
    if origin.is_copy or origin.is_trial or origin.is_missing:
        return SettingsUpdate(settings)
    file = origin.file and str(origin.file)
    new = Remembered(file or None, str(ledger.resolve()), *public_values(settings), read_at=now)
    write_remembered(connection, new)
    old_file = old.file if old else None
    changes = describe_changes(old.values if old else {}, new.values)
    if old and old.withheld != new.withheld and not changes:
        changes = [f"changed the login keys: {', '.join(sorted(set(old.withheld) ^ set(new.withheld)))}"]
    if new.file and not (old and (old.file or old.values)):
        changes = ["first use of this file"]
    elif new.file != old_file:
        changes.insert(0, f"in place of {old_file}" if old_file else "first use of this file")
    if not changes:
        return SettingsUpdate(settings, not old or old.folder != new.folder)
    summary = "; ".join(changes)
    summary = f"{summary[0].upper()}{summary[1:]}."
    write_change(connection, SettingsChange(now, acting_user(), new.file, summary + _saved_by(origin.file)))
    return SettingsUpdate(settings, True, _notices(ledger, origin.file, old_file, summary))


def _newest(ledger: Path, recalled: Recalled, settings: Settings) -> Settings:
    """Reading the sources can take minutes, and must not undo a change that was published meanwhile."""
    origin, old = settings.origin, recalled.remembered
    if origin is None:
        return settings
    if origin.is_trial:
        return _in_place_of_trial(ledger, recalled, settings, origin.local)
    named = origin.named
    if named and origin.file is None:
        return settings
    try:
        if named:
            return named_settings(named, origin.local)
        return choose_settings(ledger, recalled, origin.local)
    except Refusal:
        # The file has gone bad since it was read, so the last good settings stay.
        if old and (named is None or str(named) == old.file):
            return copy_of(old).with_origin(replace(origin, is_copy=True))
        if origin.file is None:
            raise
        return settings


def _in_place_of_trial(ledger: Path, recalled: Recalled, trial: Settings, local: Path | None) -> Settings:
    """The ledger's own settings. One from an earlier version may have none to offer."""
    if not recalled.remembered and recalled.rules_version == rules_version(trial):
        return trial
    try:
        own = choose_settings(ledger, recalled, local)
    except Refusal:
        if not recalled.remembered:
            return trial
        return copy_of(recalled.remembered).with_origin(Origin(is_copy=True))
    return own if recalled.remembered or (own.origin and own.origin.file) else trial


def _saved_by(file: Path | None) -> str:
    """Under `sync`, the user who applies a change is seldom the one who made it."""
    with suppress(OSError, KeyError):
        if file:
            saved_at = datetime.fromtimestamp(file.stat().st_mtime, UTC)
            return f" The file belongs to {file.owner()}, and was saved at {saved_at:%Y-%m-%dT%H:%M:%SZ}."
    return ""


def _notices(ledger: Path, file: Path | None, old_file: str | None, summary: str) -> list[str]:
    if file is None:
        return []
    own = ledger / SETTINGS_FILE
    if own.is_file() and not is_same_file(own, file):
        return [f"Written with {file}, but commands without --config use {own}. Keep only one of them."]
    if str(file) == old_file:
        return [f"The settings have changed. {summary}"]
    instead = f", in place of {old_file}" if old_file else ""
    return [f"From now on this ledger uses the settings in {file}{instead}."]
