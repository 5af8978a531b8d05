"""What every section of the settings shares."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import parse_duration
from gpuledger.models.text.times import zone_named


def _duration(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _zone_name(name: str) -> str:
    try:
        return zone_named(name).key
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None


def _beside_settings(path: Path, info: ValidationInfo) -> Path:
    """Cron runs from another folder, so a relative path starts at the settings file."""
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


Duration = Annotated[timedelta, BeforeValidator(_duration)]
ZoneName = Annotated[str, AfterValidator(_zone_name)]
SettingsPath = Annotated[Path, AfterValidator(_beside_settings)]


class Section(BaseModel):
    """A misspelt key is an error, since ignoring it would silently change a number."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
