"""Tells the outside world what the ledger says: after each round of `sync`, and on `alerts --send`."""

from datetime import UTC, datetime
from pathlib import Path

from gpuledger.app.monitoring.alertmanager import Delivery, deliver
from gpuledger.app.monitoring.own_metrics import metrics_text
from gpuledger.app.pipeline.auto import Outcome
from gpuledger.models.ledger.storage import write_file
from gpuledger.models.settings import Settings
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.reliability.alerts import Alerts, current_alerts
from gpuledger.queries.scope import simulated_clusters


def after_round(folder: Path, settings: Settings, outcome: Outcome) -> None:
    """The data is already published, so a failure here is reported and loses nothing."""
    now = datetime.now(UTC)
    if settings.alertmanager:
        with outcome.surviving("alerts"), Ledger(folder) as ledger:
            send(ledger, current_alerts(ledger, settings, now), settings, now, outcome)
    if path := settings.alerts.metrics_file:
        with outcome.surviving("metrics_file"), Ledger(folder) as ledger:
            write_file(path, metrics_text(ledger, settings, now))


def send(
    ledger: Ledger, alerts: Alerts, settings: Settings, now: datetime, outcome: Outcome
) -> list[Delivery]:
    """To every server, as replicas do not pass alerts on to each other."""
    deliveries = []
    for server in settings.alertmanager:
        with outcome.surviving(f"Alertmanager {server.address}"):
            deliveries.append(deliver(server, alerts, settings, simulated_clusters(ledger), now))
    return deliveries
