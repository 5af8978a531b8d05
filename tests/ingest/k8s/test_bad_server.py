"""A stand-in API server that misbehaves."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources.k8s import client
from gpuledger.ingest.sources.k8s.collect import collect, stop_watching
from gpuledger.ingest.sources.k8s.observations import KINDS
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.kubernetes import KubernetesSource
from tests.ingest.k8s.objects import node
from tests.ingest.k8s.test_client import kubeconfig
from tests.support.metric_samples import landed, scratch_batch

PAGE = json.dumps({"metadata": {"resourceVersion": "7"}, "items": [node("h1", 0)]})
# What it answers as (status, body, headers), and what the user is told.
FAULTS = {
    "hangs": (None, "raise `timeout`"),
    "throttles": ((429, "slow down", {"Retry-After": 0}), "HTTP 429"),
    "shows a web page": ((200, "<!doctype html><title>Sign in</title>", {}), "did not answer as"),
    "ends early": ((200, PAGE[:90], {}), "did not answer as"),
    "hangs up": ((200, PAGE[:90], {"Content-Length": len(PAGE)}), "Cannot read nodes"),
    "nests deeply": ((200, "[" * 100_000, {}), "did not answer as"),
    "never ends": ((200, " " * 3 * 1024**2, {}), "of over 2 MiB"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_spoilt = self.server.spoils in self.path
        if is_spoilt and self.server.fault is None:
            self.server.released.wait()
            return
        status, body, headers = self.server.fault if is_spoilt else (200, PAGE, {})
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for limit in ("MAX_REPLY_BYTES", "MAX_LINE_BYTES"):
        monkeypatch.setattr(client, limit, 2 * 1024**2)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        stand_in.released = threading.Event()
        threading.Thread(target=stand_in.serve_forever, args=[0.01], daemon=True).start()
        yield stand_in
        stop_watching()
        stand_in.released.set()
        stand_in.shutdown()


@pytest.mark.parametrize("spoils", ["limit=500", "watch=true"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoilt_listing_or_watch_is_refused_and_lands_nothing(site, server, fault, spoils):
    (server.fault, says), server.spoils = FAULTS[fault], spoils
    config = site.write("config", kubeconfig(server=f"http://127.0.0.1:{server.server_port}"))
    source = KubernetesSource(kubeconfig=config, timeout="0.3s" if fault == "hangs" else "20s")
    with scratch_batch() as batch:
        with pytest.raises(Refusal, match=says), batch.source("k8s", "lab", ReadOptions()) as landing:
            if spoils == "watch=true":
                for kind in KINDS:
                    landing.set_cursor(f"{source.name}/{kind}", '{"version": 5}')
            collect(source, landing)
        batch.merge()
        assert (
            landed(batch, "select host from landed.k8s_nodes union all select host from landed.coverage")
            == []
        )
        assert landed(batch, "from landed.meta where name like 'cursor/%'") == []
