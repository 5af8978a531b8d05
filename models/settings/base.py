"""What every section of the settings shares."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import parse_duration
from gpuledger.models.text.encodings import encoding_named
from gpuledger.models.text.times import zone_named


def _duration(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


def _spelt_by(look_up: Callable[[str], str]) -> AfterValidator:
    def spell(name: str) -> str:
        try:
            return look_up(name)
        except Refusal as refusal:
            raise ValueError(str(refusal)) from None

    return AfterValidator(spell)


def _beside_settings(path: Path, info: ValidationInfo) -> Path:
    """Cron runs from another folder, so a relative path starts at the settings file."""
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


Duration = Annotated[timedelta, BeforeValidator(_duration)]
ZoneName = Annotated[str, _spelt_by(lambda name: zone_named(name).key)]
EncodingName = Annotated[str, _spelt_by(encoding_named)]
SettingsPath = Annotated[Path, AfterValidator(_beside_settings)]


class Section(BaseModel):
    """A misspelt key is an error, since ignoring it would silently change a number."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
