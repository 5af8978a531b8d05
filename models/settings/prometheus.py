"""`[[prometheus]]`: a Prometheus server that `sync` collects from."""

from gpuledger.models.settings.base import Section


class PrometheusSource(Section):
    cluster: str | None = None
    url: str
