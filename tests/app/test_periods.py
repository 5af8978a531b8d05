"""The period of each report: its default, its name in the output, and that the app has the same."""

import json

import pytest

from gpuledger.dashboards.kit.view import Snapshot
from gpuledger.models.errors import Refusal
from gpuledger.queries.drains import drain_times
from gpuledger.queries.reliability.failure_rates import failure_rate
from tests.app.test_reports import as_json, run
from tests.dashboards.support import Shown
from tests.queries.history import DAYS, covered, down, drain, every, fleet, job
from tests.support import Site

WINDOWED = ("availability", "jobs", "report", "failures", "drains")
WHOLE = ("downtime", "remediation", "stragglers", "backtest", "drivers", "warnings", "interruptions --gpus=8")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """70 days, from 2 March to 11 May. Each outage and each drain is a failure."""
    return Site(tmp_path_factory.mktemp("periods")).land(
        *fleet("h[1-2]", days=70),
        *covered(0, 70 * DAYS, "drains"),
        *every(down(day * DAYS, (day + 1) * DAYS, "h1") for day in (1, 20, 60)),
        *every(job("COMPLETED", day * DAYS, day * DAYS + 90, "h2", str(day)) for day in (10, 50)),
        *every(drain(day * DAYS + 30, day * DAYS + 90, day * DAYS + 99, "h2") for day in (10, 50)),
    )


@pytest.mark.parametrize("command", [*WINDOWED, *WHOLE])
def test_a_report_says_its_period_and_takes_another(site, command):
    usual = "all the data, 2026-03-02" if command in WHOLE else "last 30 d, 2026-04-11"
    table = run(site, command, "--format=table").stdout
    assert f"Period: {usual} 00:00:00 UTC to 2026-05-11 00:00:00 UTC." in table
    report = as_json(site, command, "--period=last-month")
    report = report[0] if command == "downtime" else report
    assert [report[name][:10] for name in ("since", "until")] == ["2026-04-01", "2026-05-01"]


@pytest.mark.parametrize(
    "command",
    [
        "availability --period=last-month",
        "report --period=last-month",
        "report --from=2026-04-01 --to=2026-05-01",
        "downtime --claim --period=last-month",
        "slo --window=month --as-of=2026-05-01",
    ],
)
def test_a_month_is_the_machines_in_every_report_unless_a_zone_is_set(site, command):
    report = json.loads(site.run(*command.split(), "--format=json", env={"TZ": "Asia/Tokyo"}).stdout)
    report = report["objectives"][0] if command.startswith("slo") else report
    assert [report[name][:16] for name in ("since", "until")] == ["2026-03-31T15:00", "2026-04-30T15:00"]


def test_failures_and_drains_are_those_of_their_pages_by_default(site):
    view = Shown(Snapshot(site.open()), "./incidents").view
    assert as_json(site, "failures")["failures"] == view.ask(failure_rate).failures == 2
    assert as_json(site, "drains")["count"] == view.ask(drain_times).count == 1
    assert as_json(site, "failures --period=all")["failures"] == 5
    assert as_json(site, "drains --from=2026-03-01")["count"] == 2


def test_a_claim_takes_a_named_month_and_a_rollout_no_sliding_period(site):
    assert [row["month"] for row in as_json(site, "downtime --claim --period=last-month")["credits"]] == [
        "2026-04"
    ]
    with pytest.raises(Refusal, match="fixed --from"):
        run(site, "drivers --rollout=580 --period=30d")
