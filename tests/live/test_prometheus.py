import gzip
import re
import subprocess
import sys
import time

import pytest
import requests

from tests.live.prometheus_lab import PASSWORD, backfill, prometheus, require_login_and_tls
from tests.support import Site, public_data
from tests.support.metric_samples import START, derived, openmetrics, small_fleet
from tests.support.waiting import free_port

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("file"))
    site.ingest("metrics", site.write("fleet.om", openmetrics(small_fleet())))
    assert site.tuples("select code from incidents where is_fatal and host = 'gpu01'") == [(79,)]
    return derived(site)


def fill(site, samples):
    backfill(site.root, site.write("fill.om", openmetrics(samples)))


def succeeds(site, *arguments, **options):
    result = site.run(*arguments, **options)
    assert result.returncode == 0, result.stderr


def queries_answered(url, code):
    pattern = rf'prometheus_http_requests_total{{code="{code}",handler="/api/v1/query"}} (\d+)'
    return sum(map(int, re.findall(pattern, requests.get(f"{url}/metrics", timeout=30).text)))


def test_a_server_with_a_low_sample_limit_gives_what_the_file_gives(site, from_a_file):
    fill(site, small_fleet())
    with prometheus(site.root, "--query.max-samples=100") as url:
        succeeds(site, "ingest", "prometheus", url, "--from", "2026-03-02", "--to", "2026-03-02T06:00")
        assert queries_answered(url, 422)
    assert derived(site) == from_a_file


def test_tls_login_and_prefix_come_from_the_settings(site, from_a_file):
    fill(site, small_fleet())
    with prometheus(site.root, require_login_and_tls(site.root), scheme="https", prefix="/prom") as url:
        assert "ca_file" in site.run("ingest", "prometheus", url).stderr
        entry = f'url = "{url}"\nca_file = "lab.crt"\nusername = "lab"\npassword_env = "LAB_PASSWORD"'
        site.write("gpuledger.toml", f"[[prometheus]]\n{entry}\n")
        assert (
            "refused the login" in site.run("ingest", "prometheus", url, env={"LAB_PASSWORD": "wrong"}).stderr
        )
        succeeds(site, "ingest", "prometheus", url, env={"LAB_PASSWORD": PASSWORD})
    assert derived(site) == from_a_file


def test_sync_killed_midway_and_restarted_gives_what_the_file_gives(site, from_a_file):
    port, cut = free_port(), START + 65 * 60
    site.write("gpuledger.toml", f'[[prometheus]]\nurl = "http://127.0.0.1:{port}"\n')
    fill(site, [sample for sample in small_fleet() if sample[2] < cut])
    with prometheus(site.root, port=port):
        succeeds(site, "sync")
    before = derived(site)
    fill(site, [sample for sample in small_fleet() if sample[2] >= cut])
    with prometheus(site.root, "--query.max-samples=12", port=port) as url:
        command = [sys.executable, "-m", "gpuledger", "--ledger", site.folder, "sync"]
        with subprocess.Popen(command, cwd=site.root) as sync:
            while sync.poll() is None and queries_answered(url, 200) < 5:
                time.sleep(0.01)
            sync.kill()
        assert sync.returncode == -9
    assert derived(site) == before
    with prometheus(site.root, port=port):
        succeeds(site, "sync")
        succeeds(site, "sync")
    assert derived(site) == from_a_file


def test_gwdg_over_http_gives_one_xid_79_on_each_of_two_nodes(site):
    for path in public_data("gwdg").glob("*.om.gz"):
        backfill(site.root, site.write("node.om", gzip.decompress(path.read_bytes())))
    with prometheus(site.root) as url:
        succeeds(site, "ingest", "prometheus", url)
    found = site.tuples("select code, started_at from incidents where is_fatal order by started_at")
    assert [(code, f"{moment:%F %R}") for code, moment in found] == [
        (79, "2025-09-08 12:20"),
        (79, "2026-01-07 23:10"),
    ]
    assert site.tuples("select gpus from hosts") == [(4,)] * 3
