"""`[[files]]`: files that `sync` reads."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from gpuledger.models.settings.base import EncodingName, Section, SettingsPath, ZoneName


class FileSource(Section):
    kind: str = "auto"
    paths: list[SettingsPath] = Field(min_length=1)
    cluster: str | None = None
    timezone: ZoneName | None = None
    host: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    encoding: EncodingName | None = None
    columns: dict[str, str] = {}

    @field_validator("paths", mode="before")
    @classmethod
    def _one_or_many(cls, paths: object) -> object:
        return [paths] if isinstance(paths, str) else paths

    @model_validator(mode="after")
    def _columns_have_a_kind(self) -> Self:
        if self.columns and self.kind == "auto":
            raise ValueError("`columns` needs a `kind`: outages, hosts or checks")
        return self
