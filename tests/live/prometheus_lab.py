"""A real Prometheus or VictoriaMetrics on loopback, backfilled from OpenMetrics files."""

import re
import subprocess
import time
from contextlib import contextmanager

import requests

from tests.support.waiting import free_port

# The bcrypt hash of PASSWORD, which guards nothing but this server.
PASSWORD = "lab-password"
PASSWORD_HASH = "$2b$04$d4Ud8F8FVlKidRRB2lVgq.U6K6zcHc9AxjUU1TugjDNYZq9z3IOza"


def backfill(folder, path):
    command = ["promtool", "tsdb", "create-blocks-from", "--max-block-duration=72h", "openmetrics", "-q"]
    subprocess.run([*command, path, folder / "data"], check=True, timeout=300)


def make_certificate(folder):
    """`lab.crt`, for 127.0.0.1, is its own authority."""
    subject = ["-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", *subject]
    subprocess.run(
        [*command, "-keyout", "lab.key", "-out", "lab.crt"], cwd=folder, check=True, capture_output=True
    )


def require_login_and_tls(folder):
    """Returns the flag for it."""
    make_certificate(folder)
    (folder / "web.yml").write_text(
        f"tls_server_config: {{cert_file: lab.crt, key_file: lab.key}}\n"
        f"basic_auth_users: {{lab: '{PASSWORD_HASH}'}}\n"
    )
    return "--web.config.file=web.yml"


@contextmanager
def prometheus(folder, *flags, port=None, scheme="http", prefix=""):
    """Yields the URL."""
    address = f"127.0.0.1:{port or free_port()}"
    (folder / "prom.yml").write_text("global: {}\n")
    command = [
        "prometheus",
        "--config.file=prom.yml",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=20y",
    ]
    command += [f"--web.listen-address={address}", f"--web.route-prefix={prefix or '/'}", *flags]
    with _running(command, folder, url := f"{scheme}://{address}{prefix}"):
        yield url


@contextmanager
def victoria_metrics(folder, *flags, port=None, scheme="http", prefix=""):
    """Yields the URL."""
    address = f"127.0.0.1:{port or free_port()}"
    command = [
        "victoria-metrics",
        "-storageDataPath=data",
        "-retentionPeriod=20y",
        "-memory.allowedBytes=256MB",
    ]
    command += [f"-httpListenAddr={address}", f"-http.pathPrefix={prefix}", *flags]
    with _running(command, folder, url := f"{scheme}://{address}{prefix}"):
        yield url


def backfill_victoria_metrics(folder, path):
    """It takes milliseconds, and writes out what it holds when it stops."""
    text = re.sub(rb"(?m)(?<= )(\d{10})(?:\.0+)?$", rb"\g<1>000", path.read_bytes())
    with victoria_metrics(folder) as url:
        requests.post(f"{url}/api/v1/import/prometheus", data=text, timeout=300).raise_for_status()
        requests.get(f"{url}/internal/force_flush", timeout=60).raise_for_status()


@contextmanager
def _running(command, folder, url):
    with (folder / "prometheus.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        _wait_until_ready(url, folder, process)
        yield
    finally:
        process.terminate()
        process.wait(60)


def _wait_until_ready(url, folder, process):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and process.poll() is None:
        try:
            if requests.get(
                f"{url}/-/ready", auth=("lab", PASSWORD), verify=str(folder / "lab.crt"), timeout=5
            ).ok:
                return
        except requests.ConnectionError:
            pass
        time.sleep(0.1)
    raise AssertionError((folder / "prometheus.log").read_text())
