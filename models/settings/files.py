"""`[[files]]`: files that `sync` reads."""

from typing import Literal

from gpuledger.models.settings.base import Section, SettingsPath, ZoneName


class FileSource(Section):
    kind: str = "auto"
    paths: list[SettingsPath]
    cluster: str | None = None
    timezone: ZoneName | None = None
    host: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    columns: dict[str, str] = {}
