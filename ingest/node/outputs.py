"""Where the agent's samples go: to Prometheus, or to a file for `ingest metrics`."""

import socket
import sys
import time
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from threading import Thread

from gpuledger.ingest.node.host_metrics import XID_COUNTER, XID_GAUGE, HostMetrics, Sample
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import refuse_text_output

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def _line(sample: Sample) -> str:
    labels = ",".join(f'{name}="{text.translate(_ESCAPES)}"' for name, text in sorted(sample.labels.items()))
    stamp = "" if sample.timestamp is None else f" {int(sample.timestamp * 1000)}"
    return f"{sample.name}{{{labels}}} {float(sample.value)}{stamp}\n"


def _page(samples: Iterable[Sample]) -> str:
    """Prometheus' text format, in which a metric's lines stand together."""
    families: dict[str, list[str]] = {}
    for sample in samples:
        kind = "counter" if sample.name == XID_COUNTER else "gauge"
        families.setdefault(sample.name, [f"# TYPE {sample.name} {kind}\n"]).append(_line(sample))
    return "".join(line for lines in families.values() for line in lines)


def serve(samples: Callable[[], Iterable[Sample]], address: str, port: int) -> int:
    """Answer scrapes in the background. Returns the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 60

        def do_GET(self) -> None:
            body = _page(samples()).encode(errors="replace")
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """A line for each scrape would fill the journal."""

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((address, port), Handler)
    except (OSError, TypeError, OverflowError) as error:
        raise Refusal(
            f"Cannot listen on {address} port {port}: {error}. Change --address or --port."
        ) from None
    Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def append(path: Path, text: str) -> None:
    """`-` is stdout. The file is opened anew each time, so it can be rotated."""
    data = text.encode(errors="replace")
    if str(path) == "-":
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    refuse_text_output(path)
    try:
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise Refusal(f"Cannot write {path}: {error.strerror}. Change --output.") from None


class SampleFile:
    """Appends each poll."""

    def __init__(self, path: Path, *, has_xids: bool) -> None:
        self._path = path
        self._has_xids = has_xids
        self._written_until = 0.0
        self._append([])

    def write_poll(self, samples: Iterable[Sample]) -> None:
        now = self._written_until = max(time.time(), self._written_until + 0.002)
        kept = [each for each in samples if self._has_xids or each.name != XID_GAUGE]
        self._append([sample._replace(timestamp=now) for sample in kept])

    def write_xids(self, metrics: HostMetrics) -> None:
        samples = metrics.take_xids(self._written_until)
        self._written_until = max([self._written_until, *(sample.timestamp or 0 for sample in samples)])
        self._append(samples)

    def _append(self, samples: list[Sample]) -> None:
        append(self._path, "".join(map(_line, samples)))
