"""`[slo]`: the objectives that leaders read, and the contracts that suppliers signed."""

from datetime import timedelta
from typing import Literal

from pydantic import Field

from gpuledger.models.settings.base import Duration, Section


class Tier(Section):
    # Both are fractions: of the month's host time, and of its fee.
    below: float = Field(gt=0, le=1)
    credit: float = Field(gt=0, le=1)


class Contract(Section):
    cluster: str | None = None
    pool: str | None = None
    tiers: list[Tier] = []
    per: Literal["fleet", "host"] = "fleet"
    # For the fleet or for each host, as `per` says.
    monthly_fee: float | None = Field(default=None, ge=0)
    excluded_causes: list[Literal["hardware", "driver", "scheduler", "user", "unknown"]] = ["user"]
    shortest_outage: Duration = timedelta(0)
    maintenance: Literal["left-out", "up"] = "left-out"


class Objectives(Section):
    availability: float = Field(default=0.9995, gt=0, lt=1)
    job_success: float = Field(default=0.995, gt=0, lt=1)
    window: Duration = Field(default=timedelta(days=30), gt=timedelta(0))
    gpu_hour_price: float | None = Field(default=None, ge=0)
    currency: str = "USD"
    all_hosts: bool = False
    contract: list[Contract] = []
