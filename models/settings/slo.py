"""`[slo]`: the objectives that leaders read."""

from datetime import timedelta

from pydantic import Field

from gpuledger.models.settings.base import Duration, Section


class Objectives(Section):
    availability: float = Field(default=0.9995, gt=0, lt=1)
    job_success: float = Field(default=0.995, gt=0, lt=1)
    window: Duration = Field(default=timedelta(days=30), gt=timedelta(0))
    gpu_hour_price: float | None = Field(default=None, ge=0)
    currency: str = "USD"
