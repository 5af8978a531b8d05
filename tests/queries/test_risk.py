import random
import subprocess
import sys

import numpy as np
import pytest

from gpuledger.models.ledger.tables.common import ATTEMPTS, COVERAGE, EVENTS, HOST_FACTS, NODE_RECORDS
from gpuledger.models.stats.risk import hazard
from gpuledger.models.stats.risk.capture import caught
from gpuledger.queries.reliability import risk_fits
from gpuledger.queries.reliability.backtest import backtest
from gpuledger.queries.risk import host_risks
from gpuledger.queries.scope import Scope
from tests.support import Site, at, public_data

pytestmark = pytest.mark.slow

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


def test_a_fit_is_stored_until_the_weeks_that_it_learnt_from_change(site, monkeypatch):
    fits, fit = [], hazard.fit
    monkeypatch.setattr(hazard, "fit", lambda *given: fits.append(given) or fit(*given))

    def refits(*facts):
        fits.clear()
        site.land(*facts)
        by_writer = len(fits)
        with site.open() as ledger:
            risks = host_risks(ledger, Scope())
            host_risks(ledger, Scope(until=at(99)))
            assert len(fits) == by_writer
            ledger.meta = lambda _: None
            assert host_risks(ledger, Scope()) == risks
        return by_writer == 1

    assert refits(*fleet(HOSTS, 29), outage("n001", 3), outage("n001", 12), outage("n002", 20, days=None))
    assert not refits(*fleet(HOSTS, 30), outage("n003", 29.5), outage("n002", 20, days=9.5))
    assert not refits((HOST_FACTS, {"host": "a-new", "origin": "inventory", "in_service_from": at(29.9)}))
    assert refits(outage("n004", 10))
    assert refits(*fleet(HOSTS, 31))
    monkeypatch.setattr(risk_fits, "code_version", lambda: "upgraded")
    assert refits()


def test_another_process_finds_the_stored_fit(year):
    script = """
from gpuledger.models.stats.risk import hazard
from gpuledger.queries.risk import Ledger, Scope, host_risks
del hazard.fit
print(host_risks(Ledger(input()), Scope())[0].score)"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=str(year.folder), text=True)
    with year.open() as ledger:
        ledger.meta = lambda _: None
        assert float(printed) == host_risks(ledger, Scope())[0].score


def watched(since, until, subject="state", host=None):
    return COVERAGE, {"subject": subject, "host": host, "started_at": at(since), "ended_at": at(until)}


def test_the_time_after_the_data_ends_changes_no_score_and_is_named(site):
    outages = [outage(*each) for each in random_outages() if each[1] + each[2] < 100]
    with site.land(*fleet(HOSTS, 100), *outages).open() as ledger:
        then, later = (host_risks(ledger, Scope(until=at(day))) for day in (100, 190))
    assert {risk.host: risk.score for risk in later} == pytest.approx(
        {risk.host: risk.score for risk in then}
    )
    assert later[0].reasons[0] == "Not monitored for the last 90 d"


def test_a_failure_does_not_fade_while_its_hosts_feed_is_dead(site):
    spans = {"dead": [(0, 11)], "back": [(0, 11), (59, 60)], "live": [(0, 60)], "twin": [(48, 60)]}
    site.land(
        *(watched(*span, "kernel", host) for host in spans for span in spans[host]),
        *(xid(host, 10, 79) for host in ("dead", "back", "live")),
        xid("twin", 58, 79),
    )
    with site.open() as ledger:
        risks = {risk.host: risk for risk in host_risks(ledger, Scope())}
    # Both were seen for 10 days before the failure and 2 after it.
    assert risks["back"].score == pytest.approx(risks["twin"].score)
    assert risks["dead"].score > risks["back"].score > risks["live"].score
    assert [host for host in risks if "Not monitored" in risks[host].reasons[0]] == ["dead"]


def test_gaps_in_monitoring_do_not_lower_the_rate_that_is_learnt(site):
    """Every host fails with a chance of 5% a week, and is seen for 10 days in 25."""
    dice, spans = random.Random(3), [(start, start + 10) for start in range(-700, 0, 25)]
    days = [day + 0.5 for span in spans for day in range(*span)]
    outages = [
        outage(host, day + dice.random() / 3, 0.01)
        for host in HOSTS
        for day in days
        if dice.random() < 0.0073
    ]
    site.land(*list(fleet(HOSTS, 0))[1:], *(watched(*span) for span in spans), *outages)
    with site.open() as ledger:
        assert np.mean([risk.score for risk in host_risks(ledger, Scope())]) == pytest.approx(0.05, rel=0.2)
        bands = backtest(ledger, Scope()).calibration
    predicted = sum(band.predicted_chance * band.host_weeks for band in bands)
    assert predicted == pytest.approx(sum(band.observed_share * band.host_weeks for band in bands), rel=0.2)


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
