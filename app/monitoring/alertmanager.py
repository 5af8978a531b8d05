"""Sends alerts to Alertmanager, and resolves those of ours that are over. The server holds the only state."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec
import requests

from gpuledger.app.monitoring.links import links_of
from gpuledger.ingest.io.login import login_for
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings
from gpuledger.models.settings.alerts import OWN_LABELS, Alertmanager, AlertSettings
from gpuledger.models.text.tabular import format_time, plain
from gpuledger.queries.reliability.alerts import Alerts
from gpuledger.queries.reliability.alerts.alert import ABOUT_COLLECTION, Alert

SOURCE = "gpuledger"


@dataclass(frozen=True)
class Delivery:
    alertmanager: str
    firing: int
    resolved: int


class _Held(msgspec.Struct, rename="camel", omit_defaults=True):
    """An alert as the server has it."""

    labels: dict[str, str]
    starts_at: datetime
    annotations: dict[str, str] = {}
    generator_url: str = msgspec.field(default="", name="generatorURL")


def deliver(
    server: Alertmanager, alerts: Alerts, settings: Settings, simulated: list[str], now: datetime
) -> Delivery:
    """The labels are an alert's identity, so a new severity is a new alert, and the old one is resolved."""
    lapses_at = plain(now + settings.alerts.resolve_after)
    # Given only an end, the server would make that the start too. It keeps the earliest start that it has.
    times = {"startsAt": plain(now), "endsAt": lapses_at}
    firing = [_payload(alert, settings, simulated) | times for alert in alerts.firing]
    current = {frozenset(each["labels"].items()) for each in firing}
    resolved = []
    for held in _held_by(server):
        if _is_ours(held.labels, alerts, settings.alerts) and frozenset(held.labels.items()) not in current:
            again = msgspec.to_builtins(held)
            if (
                held.labels.get("cluster") in alerts.stale_clusters
                and held.labels["alertname"] not in ABOUT_COLLECTION
            ):
                firing.append(again | {"endsAt": lapses_at})
            else:
                # A little in the past, in case our clock is ahead of the server's.
                resolved.append(again | {"endsAt": plain(max(held.starts_at, now - timedelta(minutes=1)))})
    if firing or resolved:
        _request(server, "POST", json=firing + resolved)
    return Delivery(server.address, len(firing), len(resolved))


def labels_of(alert: Alert, simulated: list[str]) -> dict[str, str]:
    """What tells an alert from others of its name."""
    labels = {name: getattr(alert, name, None) for name in OWN_LABELS}
    labels["simulated"] = "true" if alert.cluster in simulated else None
    return {name: value for name, value in labels.items() if value}


def _payload(alert: Alert, settings: Settings, simulated: list[str]) -> dict[str, Any]:
    links, ours = links_of(alert, settings), {"alertname": alert.name, "source": SOURCE}
    deadline = {"deadline": format_time(alert.deadline_at)} if alert.deadline_at else {}
    return {
        "labels": settings.alerts.labels | labels_of(alert, simulated) | ours,
        "annotations": {"summary": alert.summary, **deadline, **links},
        "generatorURL": links["app_url"],
    }


def _is_ours(labels: dict[str, str], alerts: Alerts, settings: AlertSettings) -> bool:
    """A source that has never been read belongs to no cluster."""
    added = {name: value for name, value in labels.items() if name not in OWN_LABELS}
    return (
        labels.get("source") == SOURCE
        and "alertname" in labels
        and added == settings.labels
        and labels.get("cluster") in (None, *alerts.clusters)
    )


def _held_by(server: Alertmanager) -> list[_Held]:
    body = _request(server, "GET", params={"filter": f'source="{SOURCE}"'})
    try:
        return msgspec.json.decode(body, type=list[_Held])
    except msgspec.DecodeError:
        raise Refusal("It did not answer as Alertmanager does. Check `url` under [[alertmanager]].") from None


def _request(server: Alertmanager, method: str, **content: Any) -> bytes:
    """Redirects are not followed, so that alerts and logins go only where the settings say."""
    login = login_for(server)
    try:
        response = requests.request(
            method,
            f"{server.address}/api/v2/alerts",
            auth=login,
            headers=server.all_headers,
            verify=str(server.ca_file) if server.ca_file else True,
            timeout=server.timeout.total_seconds(),
            allow_redirects=False,
            **content,
        )
    except requests.exceptions.SSLError:
        raise Refusal(
            "No trusted TLS connection could be made. Set ca_file under [[alertmanager]]."
        ) from None
    except (OSError, ValueError):
        raise Refusal(
            "Cannot connect. Check `url` and any ca_file, and that the server is running."
        ) from None
    if response.status_code != 200:
        fix = "its login" if response.status_code in (401, 403) else "`url`"
        raise Refusal(f"It answered HTTP {response.status_code}. Check {fix} under [[alertmanager]].")
    return response.content
