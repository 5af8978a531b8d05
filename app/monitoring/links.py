"""Where an alert leads: its page in the app, and its entry in the runbook."""

from gpuledger.dashboards.kit.view import href
from gpuledger.models.settings import Settings
from gpuledger.queries.reliability.alerts.alert import Alert

# Any other alert opens its host's page, or else the overview.
_PAGES: dict[str, tuple[str, dict[str, object]]] = {
    "GpuledgerUnknownJobFailures": ("jobs", {"view": "attempts", "cause": "unknown"}),
    "GpuledgerDrainOverdue": ("drains", {}),
    "GpuledgerBreakerTripped": ("exclusions", {}),
    "GpuledgerExclusionCapReached": ("exclusions", {}),
    "GpuledgerSourceStale": ("data", {"view": "sources"}),
    "GpuledgerDataStale": ("data", {"view": "sources"}),
}


def links_of(alert: Alert, settings: Settings) -> dict[str, str]:
    """`app_url` and `runbook_url`. Neither changes while the alert fires."""
    page, parameters = _PAGES.get(alert.name, ("hosts" if alert.host else "", {}))
    if page == "drains" and alert.deadline_at:
        parameters = {"at": alert.deadline_at - settings.alerts.drain_deadline}
    link = href(page, {"cluster": alert.cluster or None, "host": alert.host, **parameters})
    app = settings.web.public_url
    return {"app_url": app + link.removeprefix("."), "runbook_url": f"{app}/runbook#{alert.name.lower()}"}
