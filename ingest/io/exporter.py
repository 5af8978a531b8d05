"""Metrics for Prometheus to scrape."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from threading import Thread

from prometheus_client import Metric, generate_latest, start_http_server

from gpuledger.models.errors import Refusal


@dataclass(frozen=True)
class Exporter:
    """Computes its metrics for each scrape. If that fails, so does the scrape, and `up` shows it."""

    compute: Callable[[], Iterable[Metric]]

    def collect(self) -> Iterable[Metric]:
        return self.compute()

    def text(self) -> str:
        return generate_latest(self).decode()

    def serve(self, address: str, port: int) -> tuple[int, Thread]:
        """The port, and the thread that answers on it."""
        try:
            server, thread = start_http_server(port, address, self)
        except (OSError, UnicodeError) as error:
            raise Refusal(
                f"Cannot listen on {address} port {port}: {error}. Change --address or --port."
            ) from None
        return server.server_port, thread
