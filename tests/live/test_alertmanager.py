"""A real Alertmanager receives, de-duplicates and resolves our alerts."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

from tests.support.troubles import ago, boot_line, change, fleet, job, lost_line, watched
from tests.support.waiting import free_port, wait_for

pytestmark = pytest.mark.live
ROUTING = """
route: {{receiver: pager, group_by: ["..."], group_wait: 0s, group_interval: 1s}}
receivers: [{{name: pager, webhook_configs: [{{url: "http://127.0.0.1:{port}/"}}]}}]
"""


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture
def pages():
    """Stands in for PagerDuty. Yields its port, and the status and name of each alert that reached it."""
    received = []

    class Pager(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.extend((each["status"], each["labels"]["alertname"]) for each in body["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Pager) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, received
        server.shutdown()


@pytest.fixture
def url(tmp_path, pages):
    (tmp_path / "routing.yml").write_text(ROUTING.format(port=pages[0]))
    address = f"127.0.0.1:{free_port()}"
    flags = ("--config.file=routing.yml", "--storage.path=alerts", "--cluster.listen-address=")
    with running("prometheus-alertmanager", *flags, f"--web.listen-address={address}", cwd=tmp_path):
        wait_for(lambda: requests.get(f"http://{address}/-/ready", timeout=5).ok, "Alertmanager")
        yield f"http://{address}"


def held(url):
    alerts = requests.get(f"{url}/api/v2/alerts", timeout=30).json()
    return sorted((each["labels"]["alertname"], each["labels"].get("severity")) for each in alerts)


def succeed(site, *arguments):
    result = site.run(*arguments)
    assert result.returncode == 0, result.stderr


def test_a_fault_pages_once_however_often_sync_runs_and_its_repair_resolves_it(site, url, pages):
    fault = lost_line("gpu01", ago(minutes=30))
    site.write("kern.log", fault)
    sources = f'[[files]]\npaths = "kern.log"\n[[alertmanager]]\nurl = "{url}"\n'
    site.write("gpuledger.toml", f'{sources}[alerts]\nowner = "hardware"\nmetrics_file = "gpuledger.prom"\n')
    others = {"alertname": "Another", "source": "gpuledger", "cluster": "elsewhere"}
    requests.post(f"{url}/api/v2/alerts", json=[{"labels": others}], timeout=30).raise_for_status()

    def ours():
        return [status for status, name in pages[1] if name == "GpuledgerHostFlagged"]

    succeed(site, "sync")
    wait_for(ours, "the page")
    (first,) = requests.get(f"{url}/api/v2/alerts?filter=owner=hardware", timeout=30).json()
    succeed(site, "sync")
    (second,) = requests.get(f"{url}/api/v2/alerts?filter=owner=hardware", timeout=30).json()
    assert (second["startsAt"], second["labels"]["host"]) == (first["startsAt"], "gpu01")
    page = "http://localhost:8501/hosts?cluster=default&host=gpu01"
    assert second["generatorURL"] == second["annotations"]["app_url"] == page
    assert second["annotations"]["runbook_url"] == "http://localhost:8501/runbook#gpuledgerhostflagged"
    assert second["endsAt"] > first["endsAt"]
    assert 'gpuledger_excluded_hosts{cluster="default"} 1.0' in (site.root / "gpuledger.prom").read_text()

    site.write("kern.log", fault + boot_line("gpu01", ago(minutes=1)))
    succeed(site, "sync")
    wait_for(lambda: "resolved" in ours(), "the resolution")
    assert (ours(), held(url)) == (["firing", "resolved"], [("Another", None)])


def test_a_rise_in_severity_replaces_the_alert_and_stale_data_resolves_nothing(site, url):
    def send(settings):
        site.write("gpuledger.toml", f'[[alertmanager]]\nurl = "{url}/#/alerts"\n{settings}')
        succeed(site, "alerts", "--send")
        return held(url)

    site.land(
        *fleet(["gpu01"]),
        *watched(ago(days=3), ago(hours=2), "state", "jobs", "drains"),
        job("1", ["gpu01"], ago(days=2)),
        change("gpu01", ago(hours=20), "drain", "ticket 7"),
    )
    assert send("") == [("GpuledgerDrainOverdue", "warning")]
    assert send('[alerts]\ndrain_deadline = "12h"') == [("GpuledgerDrainOverdue", "critical")]
    assert send('[exclusion]\nmax_age = "1h"') == [
        ("GpuledgerDataStale", "critical"),
        ("GpuledgerDrainOverdue", "critical"),
    ]
    assert all(each["generatorURL"] for each in requests.get(f"{url}/api/v2/alerts", timeout=30).json())
    assert send('[alerts]\ndrain_deadline = "7d"') == []


def test_a_server_that_fails_stops_no_other_and_its_password_is_not_shown(site, url):
    wrong = url.replace("//", "//me:hunter2@") + "/wrong"
    servers = "".join(f'[[alertmanager]]\nurl = "{each}"\n' for each in (wrong, url))
    site.write("gpuledger.toml", f'[[files]]\npaths = "missing.log"\n{servers}')
    result = site.run("sync")
    assert (result.returncode, "HTTP 404" in result.stderr, "hunter2" in result.stderr) == (1, True, False)
    assert held(url) == [("GpuledgerSourceStale", "warning")]
    site.write("missing.log", "")
    site.write("gpuledger.toml", f'[[files]]\npaths = "missing.log"\n[[alertmanager]]\nurl = "{url}"\n')
    succeed(site, "sync")
    assert held(url) == []


def test_promtool_accepts_the_metrics_that_are_served(site):
    site.land(*fleet(["gpu01"]), *watched(ago(days=3), ago(), "state", "jobs"))
    port = free_port()
    with running(sys.executable, "-m", "gpuledger", "--ledger", site.folder, "metrics", "--port", str(port)):
        text = wait_for(lambda: requests.get(f"http://127.0.0.1:{port}/metrics", timeout=60).text, "metrics")
        site.folder.rename(site.folder.with_name("moved"))
        assert requests.get(f"http://127.0.0.1:{port}/metrics", timeout=60).status_code == 500
    assert 'gpuledger_slo_ratio{cluster="lab",objective="availability"} 1.0' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
