from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuledger.app.monitoring.own_metrics import metrics_text
from gpuledger.models.settings import Settings
from gpuledger.queries.reliability.alerts import current_alerts
from tests.support import Site, at
from tests.support.troubles import boot, change, event, fleet, job, numbered, outage, watched

pytestmark = pytest.mark.slow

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
        ("SourceStale", "metrics data"): "warning",
    }


def test_a_full_list_raises_an_alert(ledger):
    assert "first gpu05" in firing(ledger, exclusion={"cap": 0})["ExclusionCapReached", None].summary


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


def burn_alerts(site, *outages, since=None, **settings):
    hosts = fleet(numbered(4), in_service_from=since)
    with site.land(*hosts, *watched(since or at(), NOW, "state"), *outages).open() as ledger:
        alerts = firing(ledger, **settings)
        return [each for (name, _), each in alerts.items() if name == "BudgetBurn"], samples(ledger, NOW)


def test_a_cordon_of_seconds_on_a_new_cluster_pages_only_if_the_site_asks(site):
    since = NOW - timedelta(minutes=5)
    cordon = outage("gpu01", since, since + timedelta(seconds=9), "cordoned", state="drained")
    assert burn_alerts(site, cordon, since=since)[0] == []
    [alert], _ = burn_alerts(site, since=since, alerts={"burn_min_downtime": "5s"})
    assert alert.severity == "critical"


def test_our_exclusions_spend_the_budget_under_their_name_and_neither_raise_nor_sharpen_an_alert(site):
    alerts, figures = burn_alerts(site, outage("gpu01", at(37), None, "gpuledger:repeat", state="drained"))
    assert alerts == []
    assert figures["slo_budget_spent_ratio", "excluded", "availability"] == pytest.approx(50)
    assert figures["slo_budget_spent_ratio", "unknown", "availability"] == 0
    assert figures["slo_burn_rate_24h", "availability"] == pytest.approx(500)
    assert figures["slo_alert_burn_rate_24h", "availability"] == 0
    slo = site.json("slo")["objectives"][0]
    assert (slo["status"], slo["spent_by_cause"]["excluded"]) == ("missed", 3 * 86400)
    [alert], _ = burn_alerts(
        site, outage("gpu02", at(39, 1), at(39, 1, 12)), alerts={"burn_min_downtime": "9m"}
    )
    assert (alert.severity, "at 4.2 times" in alert.summary) == ("warning", True)


def days_of_jobs(site, usual, last):
    """Ten days with the `usual` count of attempts in each state, and then one with the `last`."""
    attempts = [
        job(f"{day}{state}{number}", ["gpu01"], at(day, 1), at(day, 2), state)
        for day, counts in zip(range(29, 40), [usual] * 10 + [last], strict=True)
        for state, count in counts.items()
        for number in range(count)
    ]
    return site.land(*fleet(["gpu01"]), *watched(at(), NOW, "state", "jobs"), *attempts).open()


SOUND = {"COMPLETED": 50, "OUT_OF_MEMORY": 10}
UNCLEAR = {"COMPLETED": 50, "UNEXPLAINED": 10}


@pytest.mark.parametrize(
    ("usual", "last", "expected", "words"),
    [
        (SOUND, SOUND, {}, ""),
        (SOUND, SOUND | {"PREEMPTED": 1}, {}, ""),
        (UNCLEAR, UNCLEAR, {"UnknownJobFailures": "info"}, "83.3% to 100%, so its target of 99.5% cannot"),
        (UNCLEAR, {"COMPLETED": 50, "UNEXPLAINED": 20}, {"UnknownJobFailures": "info"}, "ingest job-logs"),
        (SOUND, SOUND | {"UNEXPLAINED": 1}, {"UnknownJobFailures": "info"}, "at up to 3.9 times"),
        (UNCLEAR, {"UNEXPLAINED": 60}, {"UnknownJobFailures": "warning"}, "60 of 60 attempts"),
        (
            UNCLEAR, UNCLEAR | {"PREEMPTED": 2},
            {"BudgetBurn": "critical", "UnknownJobFailures": "info"}, "at 7.7 times",
        ),
        (SOUND, SOUND | {"PREEMPTED": 9, "UNEXPLAINED": 1}, {"BudgetBurn": "critical"}, "may be worse"),
    ],
)  # fmt: skip
def test_only_known_causes_page_and_unknown_ones_warn_when_they_surge(site, usual, last, expected, words):
    with days_of_jobs(site, usual, last) as ledger:
        alerts = {name: each for (name, subject), each in firing(ledger).items() if subject == "job_success"}
    assert {name: each.severity for name, each in alerts.items()} == expected
    assert words in " ".join(each.summary for each in alerts.values())


def test_metrics_give_both_ends_of_job_success_and_no_verdict_between_them(site):
    with days_of_jobs(site, UNCLEAR, UNCLEAR) as ledger:
        figures = samples(ledger, NOW)
    for name, ends in {
        "ratio": (5 / 6, 1),
        "burn_rate_24h": (200 / 6, 0),
        "budget_left_ratio": (1 - 200 / 6, 1),
    }.items():
        assert (
            figures[f"slo_{name}", "job_success"],
            figures[f"slo_best_case_{name}", "job_success"],
        ) == pytest.approx(ends)
    assert {key: value for key, value in figures.items() if key[0] == "slo_met"} == {
        ("slo_met", "availability"): 1
    }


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
        2,
        0,
    ]
    assert not {("slo_ratio", "job_success"), ("drain_seconds", "50")} & figures.keys()


def test_stale_data_gives_no_figure_but_its_age(ledger):
    figures = samples(ledger, at(42))
    assert (figures["data_stale",], figures["data_newest_timestamp_seconds",]) == (1, NOW.timestamp())
    assert not any(name.startswith(("slo", "excl", "drain")) for name, *_ in figures)
