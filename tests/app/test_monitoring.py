"""Alerts' links, and the metrics by pool and cause."""

import re
from collections import Counter
from pathlib import Path

import pytest

from gpuledger.app.monitoring.links import links_of
from gpuledger.app.web.runbook import runbook_entries
from gpuledger.dashboards.kit.view import Snapshot
from gpuledger.models.settings import Settings
from gpuledger.queries.reliability import alerts
from gpuledger.queries.reliability.alerts import current_alerts
from gpuledger.queries.reliability.alerts.alert import Alert
from tests.dashboards.support import Shown
from tests.support import Site
from tests.support.monitored import APP, NOW, ODD, RULES, SETTINGS, monitored, samples_of

SOURCE = "".join(path.read_text() for path in Path(alerts.__file__).parent.glob("*.py"))
NAMES = set(re.findall(r'"(Gpuledger\w+)"', SOURCE))


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with monitored(Site(tmp_path_factory.mktemp("site"))).open() as ledger:
        yield ledger


@pytest.fixture(scope="module")
def samples(ledger):
    return samples_of(ledger)


def totals(samples, name, *by, **where):
    found = Counter()
    for each in samples:
        if each.name == f"gpuledger_{name}" and ({"cluster": "lab"} | where).items() <= each.labels.items():
            found[tuple(each.labels[label] for label in by)] += each.value
    return dict(found)


def test_every_alert_has_a_rule_and_every_rule_an_entry_in_the_runbook():
    rules = {rule["alert"] for rule in RULES if "alert" in rule}
    assert rules == runbook_entries().keys() == NAMES | {"GpuledgerMetricsMissing", "GpuledgerSyncStopped"}
    # The app serves no other page of the manual.
    assert "](" not in "".join(runbook_entries().values())


def test_every_alert_links_to_a_page_about_it_and_to_its_entry(ledger):
    firing = current_alerts(ledger, SETTINGS, NOW).firing
    others = [Alert(name, "info", ODD, "") for name in NAMES - {each.name for each in firing}]
    snapshot, texts = Snapshot(ledger), {}
    for alert in [*firing, *others, Alert("GpuledgerSourceStale", "warning", "", "")]:
        links = links_of(alert, SETTINGS)
        assert links["runbook_url"] == f"{APP}/runbook#{alert.name.lower()}"
        assert links["app_url"].startswith(f"{APP}/")
        shown = Shown(snapshot, links["app_url"].removeprefix(APP), SETTINGS)
        assert shown.view.fleet.cluster == (alert.cluster or None)
        assert (alert.host or "") in shown.text[:100]
        texts[alert.name] = shown.text
    assert "held by job 1" in texts["GpuledgerDrainOverdue"]
    assert " u8 " in texts["GpuledgerUnknownJobFailures"]
    assert "gpu05" in texts["GpuledgerExclusionCapReached"]


def test_without_a_url_links_lead_to_where_the_app_listens():
    links = links_of(Alert("GpuledgerBudgetBurn", "info", "lab", ""), Settings(web={"port": 9000}))
    assert links["app_url"] == "http://localhost:9000/?cluster=lab"


def test_a_clusters_metrics_are_never_split_by_pool(samples):
    split = {each.name for each in samples if "pool" in each.labels}
    assert {name for name in split if not name.startswith("gpuledger_pool_")} == {"gpuledger_alert"}


def test_the_pools_add_up_to_their_cluster(samples):
    assert totals(samples, "pool_hosts", "health") == totals(samples, "hosts", "health")
    assert totals(samples, "pool_excluded_hosts") == totals(samples, "excluded_hosts") == {(): 1}
    failed = totals(samples, "pool_failed_attempts", cause="unknown")[()]
    assert totals(samples, "slo_ratio", objective="job_success") == {(): pytest.approx(251 / (251 + failed))}


def test_each_loss_is_under_its_pool_and_cause(samples):
    def nonzero(name):
        return {key: value for key, value in totals(samples, name, "pool", "cause").items() if value}

    assert nonzero("pool_down_host_seconds") == {("train", "hardware"): 7200, (ODD, "unknown"): 3600}
    assert nonzero("pool_failed_attempts") == {("train", "unknown"): 9, (ODD, "user"): 1}
    assert nonzero("pool_lost_gpu_seconds").keys() == nonzero("pool_failed_attempts").keys()
    assert totals(samples, "pool_slo_met", "pool", objective="availability")["unknown",] == 1


def test_the_gpu_time_adds_up_and_lost_work_goes_by_the_sites_settings(ledger, samples):
    parts = totals(samples, "gpu_seconds", "part")
    assert sum(parts.values()) == pytest.approx(totals(samples, "capacity_gpu_seconds")[()])
    assert (parts["down",], parts["lost",]) == pytest.approx((3 * 8 * 3600, 10 * 8 * 3600))
    often = samples_of(ledger, Settings(advice={"checkpoint_every": "20m", "restart": "5m"}))
    lost = totals(often, "gpu_seconds", part="lost")
    assert lost == pytest.approx(totals(often, "pool_lost_gpu_seconds")) == {(): 10 * 8 * 15 * 60}
    assert totals(samples, "gpu_seconds", cluster=ODD, part="idle") == {}


def test_a_pool_has_no_sample_for_what_was_not_seen(samples):
    for name in ("pool_down_host_seconds", "pool_slo_met", "pool_failed_attempts", "pool_drain_seconds"):
        assert totals(samples, name, cluster=ODD) == {}
    assert not [each for each in samples if "pool" in each.labels and each.labels["cluster"] == "old"]
