"""The rules under promtool, and the dashboard's queries on a real Prometheus, fed with our own metrics."""

import json
import subprocess

import pytest
import requests

from gpuledger.app.monitoring.alertmanager import labels_of
from gpuledger.app.monitoring.links import links_of
from gpuledger.models.settings.alerts import Alertmanager
from gpuledger.queries.reliability.alerts import current_alerts
from tests.live.prometheus_lab import backfill, prometheus
from tests.support import Site
from tests.support.monitored import (
    APP,
    DASHBOARD,
    NOW,
    ODD,
    RULES,
    RULES_FILE,
    SETTINGS,
    monitored,
    samples_of,
    series,
)

pytestmark = pytest.mark.live
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
HOUR = 3600


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with monitored(Site(tmp_path_factory.mktemp("site"))).open() as ledger:
        yield ledger


@pytest.fixture(scope="module")
def samples(ledger):
    return samples_of(ledger)


def check_rules(folder, inputs, **expected):
    """`inputs` has each series' values, a minute apart."""
    inputs = [{"series": name, "values": values} for name, values in inputs.items()]
    tests = {
        "rule_files": [str(RULES_FILE)],
        "tests": [{"interval": "1m", "input_series": inputs, **expected}],
    }
    (folder / "tests.json").write_text(json.dumps(tests))
    result = subprocess.run(
        ["promtool", "test", "rules", "tests.json"], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def check_firing(folder, inputs, expected):
    """`expected` has the names of all alerts that fire at each minute."""
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": f'{{alertname="Gpuledger{name}"}}', "value": 1} for name in names.split()
            ],
        }
        for minute, names in expected.items()
    ]
    check_rules(folder, inputs, promql_expr_test=checks)


def test_each_rule_relays_the_ledgers_alert_once_with_its_labels_and_links(tmp_path, ledger, samples):
    inputs = {series(each, instance=name): f"{each.value} " * 2 for each in samples for name in ("a", "b")}
    firing, checks = current_alerts(ledger, SETTINGS, NOW).firing, []
    for rule in (rule for rule in RULES if "alert" in rule):
        expected = []
        for alert in (each for each in firing if each.name == rule["alert"]):
            labels, summary = labels_of(alert, []), rule["annotations"]["summary"]
            for name, value in labels.items():
                summary = summary.replace(f"{{{{ $labels.{name} }}}}", value)
            annotations = {"summary": summary, **links_of(alert, SETTINGS)}
            expected.append({"exp_labels": labels | {"source": "gpuledger"}, "exp_annotations": annotations})
        checks.append({"alertname": rule["alert"], "eval_time": "1m", "exp_alerts": expected})
    assert sum(len(each["exp_alerts"]) for each in checks) == len(firing) >= 8
    check_rules(tmp_path, inputs, alert_rule_test=checks)


def test_what_gpuledger_sends_itself_is_not_raised_twice(tmp_path, ledger):
    settings = SETTINGS.model_copy(update={"alertmanager": [Alertmanager(url="http://localhost:9093")]})
    check_firing(
        tmp_path, {series(each): f"{each.value} " * 2 for each in samples_of(ledger, settings)}, {1: ""}
    )


COMPUTED, STALE = "gpuledger_computed_timestamp_seconds", 'gpuledger_data_stale{cluster="a"}'
READ = 'gpuledger_source_read_timestamp_seconds{{cluster="a",name="{}"}}'
ALERT = 'gpuledger_alert{{cluster="a",sent="false",alert="Gpuledger{}"}}'
RUNNING = {COMPUTED: "0+60x200", STALE: "0x200", READ.format("slurm"): "0+60x200"}


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({}, {10: "", 20: "MetricsMissing"}),
        (RUNNING | {READ.format("removed"): "0x200"}, {200: ""}),
        (RUNNING | {COMPUTED: "0x200", READ.format("slurm"): "0x200"}, {130: "", 140: "MetricsMissing"}),
        (RUNNING | {READ.format("slurm"): "0x200"}, {130: "", 140: "SyncStopped"}),
        (RUNNING | {ALERT.format("HostUnfit"): "1x5 stale"}, {5: "HostUnfit", 6: ""}),
        (
            RUNNING
            | {
                STALE: "0x5 1x60 0x5",
                ALERT.format("HostUnfit"): "1x5 stale",
                ALERT.format("SourceStale"): "1x5 stale",
            },
            {5: "HostUnfit SourceStale", 60: "HostUnfit", 70: ""},
        ),
        (
            {COMPUTED: "0x5 stale", STALE: "0x5 stale", ALERT.format("SourceStale"): "1x5 stale"},
            {10: "SourceStale", 30: "SourceStale MetricsMissing", 1500: "MetricsMissing"},
        ),
    ],
    ids=["never scraped", "sound", "frozen file", "sync died", "repaired", "stale cluster", "scrape fails"],
)
def test_silence_raises_an_alert_and_resolves_none(tmp_path, inputs, expected):
    check_firing(tmp_path, inputs, expected)


def test_the_watchdogs_link_to_the_app_as_it_was_last_seen(tmp_path):
    inputs = {f'gpuledger_info{{app_url="{APP}"}}': "1x5 stale", STALE: "0x5 stale"}
    inputs |= {COMPUTED: "10800x30", READ.format("slurm"): "0x30"}
    checks = [
        {
            "alertname": name,
            "eval_time": "30m",
            "exp_alerts": [
                {
                    "exp_labels": {"source": "gpuledger", "severity": "critical", **labels},
                    "exp_annotations": {
                        "summary": summary,
                        "app_url": f"{APP}/data?view=sources",
                        "runbook_url": f"{APP}/runbook#{name.lower()}",
                    },
                }
            ],
        }
        for name, labels, summary in (
            ("GpuledgerMetricsMissing", {"cluster": "a"}, "gpuledger gives no current metrics for a."),
            ("GpuledgerSyncStopped", {}, "gpuledger has tried no source for 3h 0m 0s."),
        )
    ]
    check_rules(tmp_path, inputs, alert_rule_test=checks)


@pytest.fixture(scope="module")
def url(tmp_path_factory, samples):
    """Two targets give the same metrics, and still give them unchanged 3 hours later."""
    folder = tmp_path_factory.mktemp("prometheus")
    lines = [
        f"{series(each, job='gpuledger', instance=name)} {each.value} {NOW.timestamp() + later}\n"
        for later in (0, 3 * HOUR)
        for each in samples
        for name in ("a", "b")
    ]
    (folder / "metrics.om").write_text("".join(lines) + "# EOF\n")
    backfill(folder, folder / "metrics.om")
    with prometheus(folder) as address:
        yield address


def shown(url, cluster, later=0):
    """For each panel and each of its queries, the value under each set of label values."""

    def ask(target):
        query, moment = target["expr"].replace('"$cluster"', json.dumps(cluster)), NOW.timestamp() + later
        times = {"time": moment} if target["instant"] else {"start": moment, "end": moment, "step": 60}
        path = "query" if target["instant"] else "query_range"
        reply = requests.get(f"{url}/api/v1/{path}", {"query": query, **times}, timeout=60).json()
        assert reply["status"] == "success", reply
        return {
            tuple(each["metric"].values()): float((each.get("value") or each["values"][-1])[1])
            for each in reply["data"]["result"]
        }

    return {title: [ask(target) for target in panel["targets"]] for title, panel in PANELS.items()}


def with_data(panels):
    return {title for title, results in panels.items() if any(results)}


def test_every_query_finds_its_figures_and_two_targets_count_once(url):
    panels, small = shown(url, "lab"), shown(url, "small")
    assert [
        title for title in PANELS if not all(map(any, zip(panels[title], small[title], strict=True)))
    ] == []
    # Failures of unknown cause leave the lab's undecided.
    assert (panels["Job success objective"], small["Job success objective"]) == ([{}], [{(): 0}])
    assert panels["Job success, at least"] == [{(): pytest.approx(251 / 260)}]
    assert panels["Open drains"] == panels["Excluded hosts"] == [{(): 1}]
    assert panels["Downtime, by pool and cause"][0]["hardware", "train"] == 2
    hours, shares = panels["Where the GPU-hours went"]
    assert (hours["hardware", "down"], sum(shares.values())) == pytest.approx((2 * 8, 1))
    assert panels["Failed jobs, by pool and cause"][0]["unknown", "train"] == 9


def test_what_is_unseen_stale_frozen_or_gone_gives_a_panel_no_number(url):
    about_data = {"Data", "Age of the newest data", "Fleet"}
    unseen = {
        "Availability objective",
        "Error budget left",
        "Burn rate over 24 hours",
        "Open drains",
        "Open flags",
    }
    assert about_data <= with_data(shown(url, ODD)) <= PANELS.keys() - unseen
    assert with_data(shown(url, "old")) == {*about_data, "Alerts firing"}
    assert with_data(shown(url, "lab", HOUR)) == with_data(shown(url, "lab", 3 * HOUR)) == set()


@pytest.mark.parametrize("title", PANELS)
def test_a_panel_without_a_number_says_unknown_in_no_colour(title):
    panel = PANELS[title]
    defaults = panel["fieldConfig"]["defaults"]
    assert "unknown" in defaults["noValue"]
    if panel["type"] == "timeseries":
        assert defaults["custom"]["spanNulls"] is False
    else:
        # A range would show the last value ever seen, and thresholds would colour "unknown" green.
        assert all(target["instant"] for target in panel["targets"])
        assert defaults["color"] == {"mode": "fixed", "fixedColor": "text"}


def test_the_dashboards_variables_find_the_clusters_and_the_app(url):
    found = {}
    for variable in (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"):
        metric, label = variable["query"].removeprefix("label_values(").removesuffix(")").split(", ")
        reply = requests.get(f"{url}/api/v1/label/{label}/values", {"match[]": metric}, timeout=60)
        found[variable["name"]] = set(reply.json()["data"])
    assert found == {"cluster": {"lab", "small", "old", ODD}, "app": {APP}}
