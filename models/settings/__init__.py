"""`gpuledger.toml`. Every setting has a default, so the file is optional."""

import os
import tomllib
from datetime import tzinfo
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import SETTINGS_FILE
from gpuledger.models.settings.advice import AdviceSettings
from gpuledger.models.settings.alerts import Alertmanager, AlertSettings
from gpuledger.models.settings.base import Section, SettingsPath, ZoneName
from gpuledger.models.settings.exclusion import ExclusionSettings
from gpuledger.models.settings.files import FileSource
from gpuledger.models.settings.hooks import CheckpointSettings, RepairSettings
from gpuledger.models.settings.kubernetes import KubernetesSource
from gpuledger.models.settings.loki import LokiSource
from gpuledger.models.settings.origin import Origin
from gpuledger.models.settings.prometheus import PrometheusSource
from gpuledger.models.settings.retention import Retention
from gpuledger.models.settings.rules import ReasonRule, XidOverride
from gpuledger.models.settings.signatures import SiteSignature
from gpuledger.models.settings.slo import Objectives
from gpuledger.models.settings.slurm import SlurmSource
from gpuledger.models.settings.web import Web
from gpuledger.models.text.times import zone_named


class Settings(Section):
    ledger: SettingsPath | None = None
    cluster: str | None = None
    timezone: ZoneName | None = None
    aliases: dict[str, str] = {}
    # What DuckDB may hold while writing; beyond it, work spills into the ledger folder.
    database_memory: str = Field(default="2GB", pattern=r"^[1-9]\d{0,5}(\.\d+)? ?[MG]i?B$")

    files: list[FileSource] = []
    slurm: list[SlurmSource] = []
    prometheus: list[PrometheusSource] = []
    kubernetes: list[KubernetesSource] = []
    loki: list[LokiSource] = []

    xid: list[XidOverride] = []
    reason: list[ReasonRule] = []
    signature: tuple[SiteSignature, ...] = ()
    web: Web = Web()
    slo: Objectives = Objectives()
    exclusion: ExclusionSettings = ExclusionSettings()
    retention: Retention = Retention()
    advice: AdviceSettings = AdviceSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    repair: RepairSettings = RepairSettings()
    alerts: AlertSettings = AlertSettings()
    alertmanager: list[Alertmanager] = []

    _origin: Origin | None = None

    @property
    def origin(self) -> Origin | None:
        """None for settings that a program made, which are used as they are."""
        return self._origin

    def zone(self, name: str | None = None) -> tzinfo:
        """The zone of months, and of times that carry none: the named one, the setting or the machine's."""
        from tzlocal import get_localzone

        return zone_named(name) if (name := name or self.timezone) else get_localzone()

    def with_origin(self, origin: Origin) -> Self:
        settings = self.model_copy()
        settings._origin = origin
        return settings

    def with_exclusion(self, **changes: object) -> Self:
        return self.model_copy(update={"exclusion": self.exclusion.model_copy(update=changes)})


def find_settings(ledger: Path | None) -> Path | None:
    """The ledger folder's own file, else the one in the working folder."""
    candidates = [folder / SETTINGS_FILE for folder in (ledger, Path()) if folder is not None]
    return next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113


def load_settings(path: Path | None) -> Settings:
    if path is None:
        return Settings()
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Settings.model_validate(values, context={"folder": path.absolute().parent})
    except OSError as error:
        raise Refusal(f"Cannot read the settings {path}: {error.strerror}. Check --config.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise Refusal(f"{path} is not valid TOML in UTF-8: {error}. Correct it and run again.") from None
    except ValidationError as error:
        # Only the place and the complaint: the value might be a secret.
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: "
            + ("no such setting" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        )
        raise Refusal(f"{path}: {problems}. docs/settings.md lists every setting.") from None
