"""Failure rates, the comparison of drivers, and warning time."""

from random import Random

import pytest

from gpuledger.models.stats.statistics import TOO_FEW
from gpuledger.queries.reliability.drivers import compare_drivers
from gpuledger.queries.reliability.failure_rates import failure_rate, failure_rates_by, shared_events
from gpuledger.queries.reliability.warning_time import warning_times
from tests.queries.history import DAYS, HOURS, boot, covered, down, driver, every, fleet, given, hosts, xid


def crashes(host, days, code=119):
    return every(xid(code, day * DAYS, host) + boot(day * DAYS + 10, host) for day in days)


def verdicts(case, by=None):
    return {each.driver_version: each.verdict for each in compare_drivers(case.ledger, case.scope, by)}


@given(
    fleet("h[1-5]", days=101, rack="r1"),
    hosts("h[6-10]", rack="r2"),
    every(
        down(day * DAYS, (day + 1) * DAYS, reason="Xid 79" if day < 40 else "PSU")
        for day in range(0, 100, 10)
    ),
    down(0, 500, "h2", "maintenance"),
    down(500, 500, "h3", "gpuledger: risk"),
)
def test_the_rate_sets_unplanned_failures_against_time_in_service(case):
    rate = failure_rate(case.ledger, case.scope)
    assert (rate.failures, rate.host_days) == (10, pytest.approx(1000 - 500 / DAYS))
    interval = (rate.per_1000_host_days, rate.per_1000_host_days_low, rate.per_1000_host_days_high)
    assert interval == pytest.approx((10, 4.795, 18.39), rel=0.001)
    assert (rate.mtbf_seconds, rate.mttr_seconds) == pytest.approx((100 * 86400, 86400), rel=0.001)
    families = failure_rates_by(case.ledger, case.scope, "family")
    assert [(each.group, each.failures, each.is_too_few) for each in families] == [
        *(("power", 6, False), ("gpu_lost", 4, True))
    ]
    _, quiet = failure_rates_by(case.ledger, case.scope, "rack")
    assert (quiet.group, quiet.per_1000_host_days, quiet.mtbf_seconds) == ("r2", 0, None)
    assert quiet.per_1000_host_days_high > 7


@given(
    fleet("h[1-32]", rack="r1"), every(down(100 + number / 6, 200, f"h{number}") for number in range(1, 33))
)
def test_a_rack_outage_is_one_shared_event(case):
    rate = failure_rate(case.ledger, case.scope)
    assert (rate.failures, rate.host_failures) == (1, 32)
    assert [(len(each.hosts), each.racks) for each in shared_events(case.ledger, case.scope)] == [
        (32, ["r1"])
    ]


@given(fleet("h[1-2]"), down(100, 160), down(100, None, "h2"))
def test_two_hosts_are_no_shared_event_and_an_open_repair_is_counted_apart(case):
    rate = failure_rate(case.ledger, case.scope)
    assert (rate.failures, rate.mttr_seconds, rate.repairs, rate.open_repairs) == (2, 3600, 1, 1)


@given(hosts(), crashes("h1", (1, 2)))
def test_faults_without_known_time_in_service_give_no_rate(case):
    rate = failure_rate(case.ledger, case.scope)
    assert (rate.per_1000_host_days, rate.uncovered_failures) == (None, 2)


def rollout(seed, times_worse):
    """The new version reaches a third of the hosts late, so it has fewer failures even when it is worse."""
    random = Random(seed)
    facts = fleet("h[1-150]", days=60) + driver("old", -9, "h[1-150]") + driver("new", 40 * DAYS, "h[1-50]")
    for number in range(1, 151):
        # One host in thirty is a lemon, whichever version it runs.
        rate = 0.15 if random.random() < 1 / 30 else 0.006
        rates = [rate + 0.01 * (times_worse - 1) * (number <= 50 and day >= 40) for day in range(60)]
        days = [day + random.uniform(0.1, 0.8) for day, own in enumerate(rates) if random.random() < own]
        facts += crashes(f"h{number}", days)
    expected = {"new": "worse" if times_worse > 1 else "not worse", "old": "not worse"}
    return pytest.param(expected, marks=given(facts), id=f"seed {seed}, {times_worse} times")


@pytest.mark.parametrize("expected", [rollout(seed, times) for seed in range(5) for times in (1, 6)])
def test_a_bad_driver_is_found_and_none_without_one(case, expected):
    assert verdicts(case) == expected


@given(
    fleet("h[1-40]", days=60),
    driver("a", -9, "h[1-20]"),
    driver("b", -9, "h[21-40]"),
    crashes("h1", range(1, 50)),
)
def test_one_lemon_does_not_condemn_its_driver(case):
    assert set(verdicts(case).values()) == {"not worse"}


@given(
    fleet("h[1-20]", days=60, model="H100"),
    hosts("h[21-40]", model="A100"),
    driver("a", -9, "h[1-20]"),
    driver("b", -9, "h[21-40]"),
    every(crashes(f"h{number}", (number, number + 20.5)) for number in range(1, 21)),
)
def test_a_model_that_fails_more_does_not_condemn_its_driver(case):
    assert set(verdicts(case).values()) == set(verdicts(case, "model").values()) == {"nothing to compare"}


@given(fleet("h[1-2]", days=9), driver("a", -9), driver("b", -9, "h2"), crashes("h1", (1, 2)))
def test_two_failures_are_too_few_to_compare_drivers(case):
    assert set(verdicts(case).values()) == {TOO_FEW}


@given(
    fleet("h[1-5]", days=20),
    every(xid(92, 5 * DAYS - hours * HOURS) for hours in (30, 20, 2)),
    crashes("h1", [5], 48),
    xid(92, 6 * DAYS - 10 * HOURS, "h2"),
    crashes("h2", [6], 48),
    # Too early to count, and so a false alarm.
    xid(92, 7 * DAYS - 49 * HOURS, "h3"),
    crashes("h3", [7], 48),
    crashes("h4", [8], 79),
    # Its 48 hours are not over.
    xid(92, 19 * DAYS, "h5"),
)
def test_warning_time_runs_from_the_first_warning_within_48_hours(case):
    total, memory, lost = warning_times(case.ledger, case.scope)
    assert (total.failures, total.recall, total.no_warning_share) == (4, 0.5, 0.5)
    assert (total.median_lead_seconds, total.shortest_lead_seconds) == (20 * 3600, 10 * 3600)
    assert (total.alerts, total.precision, total.is_too_few) == (3, 2 / 3, True)
    assert (memory.group, memory.recall) == ("gpu_memory", 2 / 3)
    assert (lost.group, lost.recall, lost.median_lead_seconds, lost.precision) == ("gpu_lost", 0, None, None)


@given(fleet(days=30), crashes("h1", [5, 9, 13, 17, 21]), xid(92, 5 * DAYS - HOURS))
def test_one_alert_is_too_few_for_a_precision(case):
    total = warning_times(case.ledger, case.scope)[0]
    assert (total.failures, total.alerts, total.is_too_few) == (5, 1, True)


@given(fleet(days=9), xid(63, DAYS - 0.1), crashes("h1", [1], 48), xid(13, 4.9 * DAYS), crashes("h1", [5]))
def test_the_faults_own_lines_and_application_errors_are_no_warning(case):
    assert warning_times(case.ledger, case.scope)[0].recall == 0


@given(fleet(days=9), xid(92, 0.5 * DAYS), crashes("h1", (1, 2), 48))
def test_a_warning_does_not_count_again_for_a_second_failure(case):
    assert warning_times(case.ledger, case.scope)[0].recall == 0.5


@given(hosts(), covered(0, 9 * DAYS), down(DAYS, 2 * DAYS))
def test_a_failure_on_an_unwatched_host_is_not_one_without_warning(case):
    total, *_ = warning_times(case.ledger, case.scope)
    assert (total.failures, total.no_warning_share, total.coverage) == (0, None, 0)
