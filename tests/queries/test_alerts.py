from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.app.monitoring.own_metrics import metrics_text
from gpuledger.models.settings import Settings
from gpuledger.queries.reliability.alerts import current_alerts
from tests.support import Site, at
from tests.support.troubles import boot, change, event, fleet, job, numbered, outage, watched

NOW = at(40)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    draining = {"gpu01": (30, "ticket"), "gpu02": (20, "ticket"), "gpu03": (5, "ticket")}
    draining["gpu04"] = (30, "gpuledger:pin")
    facts = [
        *fleet(numbered(19)),
        *fleet(["gpu20"], pool="train"),
        *watched(at(), NOW, "state", "jobs", "drains"),
        *watched(at(), at(30), "metrics"),
        *(job(host, [host], at(38)) for host in draining),
        *(change(host, at(40, -hours), "drain", why) for host, (hours, why) in draining.items()),
        *(boot("gpu05", at(39, 20, minute)) for minute in (0, 20, 40)),
        *(boot("gpu06", at(20, 0, minute)) for minute in (0, 20, 40)),
        event("gpu20", at(39, 22)),
        outage("gpu07", at(39, 10), at(39, 11)),
    ]
    with Site(tmp_path_factory.mktemp("site")).land(*facts).open() as ledger:
        yield ledger


def firing(ledger, now=NOW, **settings):
    alerts = current_alerts(ledger, Settings(**settings), now).firing
    return {(each.name.removeprefix("Gpuledger"), each.host or each.subject): each for each in alerts}


def test_each_kind_of_trouble_fires_and_severity_follows_its_deadline(ledger):
    assert {key: alert.severity for key, alert in firing(ledger).items()} == {
        ("BudgetBurn", "availability"): "warning",
        ("DrainOverdue", "gpu01"): "critical",
        ("DrainOverdue", "gpu02"): "warning",
        ("RebootLoop", "gpu05"): "warning",
        ("HostFlagged", "gpu20"): "critical",
        ("ExclusionCapReached", None): "warning",
        ("SourceStale", "metrics data"): "warning",
    }


def test_a_budget_that_is_about_to_run_out_is_critical(ledger):
    assert firing(ledger, slo={"availability": 0.9999})["BudgetBurn", "availability"].severity == "critical"


def test_the_owner_goes_by_alert_then_pool_then_cluster(ledger):
    alerts = firing(ledger, alerts={"owners": {"GpuledgerRebootLoop": "hw", "train": "ml", "lab": "site"}})
    keys = [("RebootLoop", "gpu05"), ("HostFlagged", "gpu20"), ("DrainOverdue", "gpu01")]
    assert [alerts[key].owner for key in keys] == ["hw", "ml", "site"]


def test_old_data_warns_of_its_age_and_then_of_nothing_else(ledger):
    assert firing(ledger, NOW + timedelta(hours=19))["DataStale", None].severity == "warning"
    assert [(key, each.severity) for key, each in firing(ledger, at(42)).items()] == [
        (("DataStale", None), "critical")
    ]


def samples(ledger, now):
    return {
        (
            sample.name.removeprefix("gpuledger_"),
            *(v for k, v in sorted(sample.labels.items()) if k != "cluster"),
        ): (sample.value)
        for family in text_string_to_metric_families(metrics_text(ledger, Settings(), now))
        for sample in family.samples
    }


def test_metrics_give_our_figures_and_no_sample_for_what_is_unknown(ledger):
    figures = samples(ledger, NOW)
    assert figures["slo_ratio", "availability"] == pytest.approx(1 - 1 / (20 * 30 * 24))
    assert [figures[name,] for name in ("drains_open", "excluded_hosts", "excluded_over_cap_hosts")] == [
        4,
        1,
        1,
    ]
    assert not {("slo_ratio", "job_success"), ("drain_seconds", "50")} & figures.keys()


def test_stale_data_gives_no_figure_but_its_age(ledger):
    figures = samples(ledger, at(42))
    assert (figures["data_stale",], figures["data_newest_timestamp_seconds",]) == (1, NOW.timestamp())
    assert not any(name.startswith(("slo", "excl", "drain")) for name, *_ in figures)
