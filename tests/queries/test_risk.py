import random

import numpy as np
import pytest

from gpuledger.models.ledger.tables.common import ATTEMPTS, COVERAGE, EVENTS, HOST_FACTS, NODE_RECORDS
from gpuledger.models.stats.risk import hazard
from gpuledger.models.stats.risk.capture import caught
from gpuledger.queries.reliability.backtest import backtest
from gpuledger.queries.risk import host_risks
from gpuledger.queries.scope import Scope
from tests.support import Site, at, public_data

HOSTS = [f"n{number:03}" for number in range(100)]
LEMONS = HOSTS[:3]


def fleet(hosts, days):
    yield COVERAGE, {"subject": "state", "started_at": at(), "ended_at": at(days)}
    for host in hosts:
        yield HOST_FACTS, {"host": host, "origin": "inventory", "gpus": 8}


def outage(host, day, days=0.2, reason="PSU fault"):
    span = {"started_at": at(day), "ended_at": None if days is None else at(day + days)}
    return NODE_RECORDS, {"host": host, "origin": "slurm", "state": "down", "reason": reason, **span}


def xid(host, day, code, gpu="GPU-a"):
    place = {"host": host, "pci": "0000:3b:00", "gpu_uuid": gpu}
    return EVENTS, {"origin": "kernel", "kind": "xid", "code": code, "occurred_at": at(day), **place}


def random_outages():
    dice = random.Random(7)
    for host in HOSTS:
        day = 0
        while (day := day + dice.expovariate(0.1 if host in LEMONS else 0.004)) < 350:
            days = dice.expovariate(1)
            yield host, day, days
            day += days


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    outages = [outage(*each) for each in random_outages()]
    return Site(tmp_path_factory.mktemp("year")).land(*fleet(HOSTS, 350), *outages)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    rack = [f"rack{number}" for number in range(8)]
    hosts = [
        "quiet",
        "recent",
        "old",
        "buggy",
        "warned",
        "checked",
        "swapped",
        "kept",
        "out",
        "blamed",
        *rack,
    ]
    lost_job = {"scheduler": "slurm", "job_id": "1", "state": "NODE_FAIL", "hosts": ["blamed"]}
    site = Site(tmp_path_factory.mktemp("cases")).land(
        *fleet(hosts, 30),
        outage("recent", 28),
        outage("old", 2),
        outage("out", 25, days=None),
        *(outage(host, 28.1) for host in rack),
        *(xid("buggy", 20 + number / 30, code) for number in range(200) for code in (13, 43, 45)),
        xid("warned", 29.5, 92),
        (EVENTS, {"host": "checked", "kind": "check", "severity": "failed", "occurred_at": at(29.5)}),
        *(
            xid(host, day + shift, 79)
            for host, shift in (("swapped", 0), ("kept", 0.1))
            for day in (20, 22, 24)
        ),
        xid("swapped", 26, 45, gpu="GPU-b"),
        (ATTEMPTS, {**lost_job, "submitted_at": at(27), "started_at": at(27), "ended_at": at(29)}),
        (HOST_FACTS, {"host": "retired", "origin": "inventory", "in_service_to": at(10)}),
    )
    site.land((ATTEMPTS, {**lost_job, "submitted_at": at(1), "started_at": at(1)}), cluster="jobs only")
    with site.open() as ledger:
        return {(risk.cluster, risk.host): risk for risk in host_risks(ledger, Scope())}


def score(cases, host):
    return cases["lab", host].score


def test_a_recent_failure_outranks_an_old_one_which_outranks_none(cases):
    assert 1 > score(cases, "recent") > score(cases, "old") > score(cases, "quiet") > 0
    assert "1 failure 2 d ago (PSU fault)" in cases["lab", "recent"].reasons


def test_application_xids_and_their_clean_up_add_no_risk(cases):
    assert score(cases, "buggy") == score(cases, "quiet")


@pytest.mark.parametrize(
    ("host", "reason"),
    [("warned", "1 warning"), ("checked", "1 failed check"), ("blamed", "1 unexplained job")],
)
def test_lesser_signs_add_risk_and_are_named(cases, host, reason):
    assert score(cases, host) > score(cases, "quiet")
    assert cases["lab", host].reasons[0].startswith(reason)


def test_a_shared_outage_counts_for_less_than_a_failure_of_its_own(cases):
    assert score(cases, "quiet") < score(cases, "rack0") < score(cases, "old")


def test_a_replaced_gpu_takes_its_faults_with_it(cases):
    assert score(cases, "swapped") == pytest.approx(score(cases, "quiet"))
    assert score(cases, "kept") > 2 * score(cases, "quiet")


def test_a_down_host_is_marked_and_a_retired_one_left_out(cases):
    assert [host for (_, host), risk in cases.items() if risk.is_down] == ["out"]
    assert ("lab", "retired") not in cases


def test_a_host_that_nothing_watches_has_no_score(cases):
    assert cases["jobs only", "blamed"].score is None


def test_lemons_top_the_ranking(year):
    assert {row["host"] for row in year.json("risk")[:3]} == set(LEMONS)


def test_cutting_the_ledger_off_at_a_date_changes_no_score_as_of_that_date(year, site):
    _, start, days = next(each for each in random_outages() if each[1] > 200)
    cut = start + days / 2
    known = [
        outage(host, day, days if day + days < cut else None)
        for host, day, days in random_outages()
        if day < cut
    ]
    with year.open() as whole, site.land(*fleet(HOSTS, cut), *known).open() as part:
        expected = host_risks(part, Scope(until=at(cut)))
        assert host_risks(whole, Scope(until=at(cut))) == expected
        assert any(risk.is_down for risk in expected)


def test_a_fit_is_reused_until_the_weeks_that_it_learnt_from_change(site, monkeypatch):
    def reuses_its_fit():
        with site.open() as ledger:
            fits = len(hazard._fitted_weights)
            risks = host_risks(ledger, Scope())
            with monkeypatch.context() as restarted:
                restarted.setattr(hazard, "_fitted_weights", {})
                assert host_risks(ledger, Scope()) == risks
        return len(hazard._fitted_weights) == fits

    site.land(*fleet(HOSTS, 29), outage("n001", 3), outage("n001", 12), outage("n002", 20, days=None))
    assert not reuses_its_fit()
    site.land(*fleet(HOSTS, 30), outage("n003", 29.5), outage("n002", 20, days=9.5))
    assert reuses_its_fit()
    site.land(outage("n004", 10))
    assert not reuses_its_fit()
    site.land(*fleet(HOSTS, 31))
    assert not reuses_its_fit()


def test_the_backtest_judges_the_very_scores_that_risk_gives(year):
    with year.open() as ledger:
        scope = Scope(since=at(63), until=at(100))
        scores = {
            at(day): {risk.host: risk.score for risk in host_risks(ledger, Scope(until=at(day)))}
            for day in range(63, 94, 7)
        }
        assert backtest(ledger, scope, scores).capture == backtest(ledger, scope).capture > 0


def test_the_model_beats_chance_and_is_calibrated_on_a_fleet_with_lemons(year):
    result = year.json("backtest")
    captures = {row["ranking"]: row["capture"] for row in result["rankings"]}
    assert captures["chance"] == pytest.approx(0.05)
    assert result["capture_low"] > 0.2
    predicted, observed = (
        sum(band[name] * band["host_weeks"] for band in result["calibration"])
        for name in ("predicted_chance", "observed_share")
    )
    assert predicted == pytest.approx(observed, rel=0.2)


def test_ties_at_the_edge_of_the_top_share_the_places_left():
    scores, failed = np.array([9.0] + [5.0] * 4 + [0.0] * 35), np.array([True, True] + [False] * 37 + [True])
    assert caught(scores, failed) == 1 + 1 / 4


def test_scores_are_read_as_a_spreadsheet_saves_them(year):
    rows = "".join(f"{at(day):%d.%m.%Y};{host};0,5\r\n" for day in range(63, 340, 7) for host in LEMONS)
    result = year.json(
        "backtest", "--scores", year.write("s.csv", f"\ufeffOurs\r\nCutoff;Node;Score\r\n{rows}")
    )
    assert result["rankings"][0]["ranking"] == "your scores"
    assert result["capture"] > 0.25


@pytest.mark.parametrize(
    ("row", "complaint"),
    [("2026-06-01,n001,high", "Line 2: the score 'high'"), ("2026-06-01,zzz,1", "No score names")],
)
def test_unusable_scores_are_refused(year, row, complaint):
    result = year.run("backtest", "--scores", year.write("bad.csv", f"cutoff,host,score\n{row}\n"))
    assert result.returncode == 1
    assert complaint in result.stderr


@pytest.mark.parametrize("name", ["infinitehbd", "lanl-19"])
def test_capture_keeps_up_with_the_best_baseline_on_real_fleets(site, name):
    site.ingest("hosts", public_data(name) / "hosts.csv")
    site.ingest("outages", public_data(name) / "outages.csv")
    with site.open() as ledger:
        assert backtest(ledger, Scope()).times_best_baseline >= 0.97
