"""A probe's results, from the agent's series, as the very events that `ingest checks` makes of its file."""

import json
from collections import defaultdict
from typing import Any

import polars as pl

from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.checks import check_event
from gpuledger.models.ledger.frames import UTC_TIME
from gpuledger.models.ledger.tables.common import EVENTS

METRICS = ("probe_time", "probe_speed")
LABELS = ("check", "result", "message", "unit", "modelName", "pci_bus_id", "gpus_tested")


def land_probes(runs: pl.DataFrame, landing: Landing) -> None:
    """A run of `probe_time` is one result. Its speed is the one that was scraped with it."""
    speeds = defaultdict(list)
    for run in runs.filter(metric="probe_speed").iter_rows(named=True):
        speeds[_subject(run)].append((run["first_at"], run["last_at"], run["value"]))
    times = runs.filter(metric="probe_time").with_columns(
        occurred_at=((pl.col("value").clip(0, 1e11) * 1000).round().cast(pl.Int64) * 1000).cast(UTC_TIME)
    )
    events = []
    for run in times.iter_rows(named=True):
        labels = json.loads(run["detail"])
        if not labels["check"] or labels["result"] not in ("pass", "fail", "timeout"):
            landing.reject(None, "a probe's series needs the labels `check` and `result`", run["detail"])
            continue
        beside = speeds[_subject(run)]
        event = check_event(
            labels["check"],
            run["occurred_at"],
            labels["result"] == "pass",
            gpu=run["gpu_uuid"],
            pci=labels["pci_bus_id"],
            said=labels["message"],
            is_timeout=labels["result"] == "timeout",
            value=next((speed for first, last, speed in beside if first <= run["first_at"] <= last), None),
            unit=labels["unit"],
            model=labels["modelName"],
            gpus=int(tested) if (tested := labels["gpus_tested"] or "").isdecimal() else None,
        )
        events.append(event | {"cluster": run["cluster"], "host": run["host"]})
    landing.add(EVENTS, events)


def _subject(run: dict[str, Any]) -> tuple[str | None, ...]:
    return run["cluster"], run["host"], run["gpu_uuid"], run["scraper"], json.loads(run["detail"])["check"]
