"""Which settings apply to a ledger. docs/settings.md gives the order."""

import os
import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from gpuledger.app.settings.recalling import Recalled, recall_published
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import DEFAULT_LEDGER, SETTINGS_FILE, LedgerFolder
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.settings.origin import Origin
from gpuledger.models.settings.remembered import Remembered
from gpuledger.models.settings.secrets import public_values
from gpuledger.queries.build.versions import rules_version

HOW_TO_NAME = "`gpuledger --config FILE rebuild`"


def named_settings(named: Path, local: Path | None) -> Settings:
    """Those in `--config`."""
    named = _absolute(named)
    origin = Origin(named, local and _absolute(local), file=None if _is_stream(named) else named)
    return load_settings(named).with_origin(origin)


def choose_settings(ledger: Path, recalled: Recalled, local: Path | None) -> Settings:
    """The ledger's own. `local` is the file in the working folder."""
    origin = Origin(local=local and _absolute(local))
    ledger, remembered = _real(ledger), recalled.remembered
    file = _find_file(ledger, recalled, origin.local)
    notices = []
    if remembered and (file is None or not _may_read(file)):
        settings = copy_of(remembered)
        origin = replace(origin, file=Path(remembered.file) if remembered.file else None, is_copy=True)
        notices += _copy_notices(remembered, file)
    else:
        settings, origin = load_settings(file), replace(origin, file=file)
        if file is None and _had_a_file(recalled):
            origin = replace(origin, is_missing=True)
            notices.append(
                f"An earlier version wrote the ledger in {ledger} with a settings file that is not here, so "
                f"its rules and pins do not apply. Run {HOW_TO_NAME} once, and the ledger remembers it."
            )
        if file and remembered and remembered.file and not _has_values(file, remembered):
            notices += _other_file_notices(file, Path(remembered.file))
    if origin.local and not is_same_file(origin.local, file) and not _is_pointer(origin.local):
        notices.append(
            f"{origin.local} is not this ledger's settings file, and is ignored. {HOW_TO_NAME} makes it so."
        )
    return settings.with_origin(replace(origin, notices=tuple(notices)))


def differing_file_notice(ledger: Path) -> str | None:
    """After a restore, which overwrites no settings file."""
    recalled = recall_published(ledger)
    file = _find_file(_real(ledger), recalled, None)
    if file and recalled.remembered and not _has_values(file, recalled.remembered):
        return f"{file} applies, and differs from the backup's settings. `gpuledger settings` prints those."
    return None


def copy_of(remembered: Remembered) -> Settings:
    """Without secrets, and so without commands, even if someone has put them into a backup."""
    try:
        return Settings.model_validate(public_values(Settings.model_validate(remembered.values))[0])
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Refusal(
            f"This version cannot use `{place}` in the ledger's copy of its settings. "
            f"Save the output of `gpuledger settings`, correct it, and run {HOW_TO_NAME}."
        ) from None


def require_own_file(ledger: Path, origin: Origin | None) -> None:
    """Refuse settings that only the ledger vouches for: a backup can name any file, or be a second copy."""
    if origin is None or origin.named:
        return
    ledger, file = _real(ledger), None if origin.is_copy else origin.file
    is_near = file in (origin.local, ledger.parent / SETTINGS_FILE)
    if not (file and (file == ledger / SETTINGS_FILE or (is_near and _ledger_of(file) == ledger))):
        raise Refusal(
            "[checkpoint] and [repair] do not act on settings that a ledger only remembers. "
            "Name the file: `gpuledger --config FILE apply`."
        )


def _is_stream(path: Path) -> bool:
    """Such as a pipe or /dev/stdin, which holds something else for the next command."""
    is_descriptor = path.is_relative_to("/proc") or str(path).startswith(("/dev/stdin", "/dev/fd/"))
    return is_descriptor or (os.path.exists(path) and not _is_there(path))  # noqa: PTH110


def is_same_file(first: Path, second: Path | None) -> bool:
    return second is not None and _real(first) == _real(second)


def _find_file(ledger: Path, recalled: Recalled, local: Path | None) -> Path | None:
    if _is_there(ledger / SETTINGS_FILE):
        return ledger / SETTINGS_FILE
    if recalled.is_new and local:
        return local
    remembered = recalled.remembered
    if remembered and (file := _remembered_file(ledger, remembered)):
        return file
    beside = ledger.parent / SETTINGS_FILE
    if _is_there(beside) and _ledger_of(beside) == ledger:
        return beside
    return local if local and _may_adopt(ledger, recalled, local) else None


def _remembered_file(ledger: Path, remembered: Remembered) -> Path | None:
    if remembered.file is None:
        return None
    file = Path(remembered.file)
    if str(ledger) == remembered.folder:
        return file if _is_there(file) else None
    # The ledger was moved, copied or restored. Its file may have come along, or be some other ledger's.
    along = Path(os.path.normpath(ledger / os.path.relpath(file, remembered.folder)))
    for candidate in filter(_is_there, (along, file)):
        if _ledger_of(candidate) == ledger or _has_values(candidate, remembered):
            return candidate
    return None


def _may_adopt(ledger: Path, recalled: Recalled, local: Path) -> bool:
    """Whether the working folder's file may stand for a ledger whose own cannot be found."""
    remembered = recalled.remembered
    if remembered and (remembered.file or remembered.values):
        return _has_values(local, remembered)
    if _is_pointer(local):
        return False
    if (its_ledger := _ledger_of(local)) == ledger:
        return True
    with suppress(OSError):
        if LedgerFolder(its_ledger).holds_a_ledger():
            return False
    return recalled.rules_version is None or recalled.rules_version == rules_version(load_settings(local))


def _had_a_file(recalled: Recalled) -> bool:
    return not recalled.is_new and (
        recalled.was_synced or recalled.rules_version != rules_version(Settings())
    )


def _copy_notices(remembered: Remembered, unreadable: Path | None) -> list[str]:
    using = f"Using the ledger's copy of its settings, from {remembered.read_at:%Y-%m-%d %H:%M} UTC."
    if unreadable is None:
        if remembered.file is None:
            return []
        why = "may be another ledger's" if _is_there(Path(remembered.file)) else "is not here"
        return [f"{remembered.file} {why}. {using}"]
    # Users who may not read the file meet this in every command, so they hear of it only when it matters.
    with suppress(OSError):
        if unreadable.stat().st_mtime > remembered.read_at.timestamp():
            return [f"{unreadable} has changed, and you may not read it. {using}"]
    return []


def _other_file_notices(file: Path, last: Path) -> list[str]:
    if is_same_file(file, last):
        return []
    return [f"Using {file}. The ledger was last written with other settings, from {last}."]


def _is_there(path: Path) -> bool:
    """True also in a folder that this user may not look into."""
    try:
        return path.is_file()
    except OSError:
        return True


def _may_read(path: Path) -> bool:
    try:
        path.open("rb").close()
    except PermissionError:
        return False
    except OSError:
        # Loading it says what is wrong.
        pass
    return True


def _has_values(file: Path, remembered: Remembered) -> bool:
    try:
        return public_values(load_settings(file))[0] == remembered.values
    except Refusal:
        return False


def _keys_of(file: Path) -> dict[str, object]:
    """Unchecked, since another ledger's file may be as wrong as it likes."""
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _ledger_of(file: Path) -> Path:
    """The ledger that commands use in the file's folder."""
    return _real(file.parent / os.path.expanduser(str(_keys_of(file).get("ledger", DEFAULT_LEDGER))))  # noqa: PTH111


def _is_pointer(file: Path) -> bool:
    """A file that only saves typing --ledger."""
    return _keys_of(file).keys() == {"ledger"}


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _absolute(path: Path) -> Path:
    """Links stay links: Kubernetes and deployment tools point them at each new version."""
    return _real(path.parent) / path.name if ".." in path.parts else path.absolute()
