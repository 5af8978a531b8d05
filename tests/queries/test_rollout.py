"""The verdict on a driver's rollout, on made-up and simulated fleets."""

from math import log

import pytest

from gpuledger.models.errors import Refusal
from gpuledger.queries.reliability.rollout import rollout_verdict
from tests.queries.history import DAYS, boot, covered, down, driver, every, fleet, given, hosts, xid
from tests.tools.rollouts import simulate


def rollout(new="h[1-10]", days=20):
    return [*fleet("h[1-100]", days=days), *driver("old", -9, "h[1-100]"), *driver("new", 0, new)]


def crashes(numbers):
    """One after another, two hours apart."""
    return every(
        xid(79, 120 * turn, f"h{number}") + boot(120 * turn + 10, f"h{number}")
        for turn, number in enumerate(numbers, 1)
    )


def verdict(case):
    return rollout_verdict(case.ledger, case.scope, "new")


@given(rollout(), crashes([1, 2, 3, 50, 4]))
def test_a_version_whose_first_hosts_fail_is_stopped(case):
    result = verdict(case)
    assert (result.verdict, result.failures, result.other_failures, result.hosts) == ("stop", 4, 1, 10)
    assert result.expected_failures == pytest.approx(10 / 100 + 9 / 99 + 8 / 98 + 7 / 97 + 7 / 96)


@given(rollout(), crashes(range(11, 51)))
def test_a_version_goes_on_once_enough_failures_have_passed_it_by(case):
    assert (verdict(case).verdict, verdict(case).more_host_days) == ("go on", None)


@given(rollout(), crashes(range(11, 20)))
def test_too_little_evidence_says_how_many_more_host_days(case):
    result = verdict(case)
    lacking = log(20) - sum(log(1 + 10 / left) for left in range(100, 91, -1))
    daily = 100 * 9 / (81 * 20 + 45 / 12) * (log(1.1) - 0.1 * log(2))
    assert (result.verdict, result.more_host_days) == ("wait", pytest.approx(10 * lacking / daily))
    assert "more host-days" in result.summary


@given(rollout(), every(xid(79, day * DAYS) + boot(day * DAYS + 10) for day in range(1, 15)))
def test_one_lemon_does_not_stop_a_rollout(case):
    assert (verdict(case).verdict, verdict(case).failures) == ("wait", 1)


@given(rollout(), xid(79, DAYS, "h[1-3]"), down(2 * DAYS, 3 * DAYS, "h[4-10]"))
def test_hosts_that_fail_together_count_once(case):
    result = verdict(case)
    assert (result.verdict, result.failures) == ("wait", 2)
    assert result.expected_failures == pytest.approx(10 / 100 + 9 / 99)


@given(rollout(), xid(119, DAYS, "h[11-60]"))
def test_one_event_on_many_other_hosts_passes_no_version(case):
    assert (verdict(case).verdict, verdict(case).other_failures) == ("wait", 1)


@given(rollout(), xid(119, DAYS, "h[1-6]"))
def test_a_driver_fault_on_many_of_its_hosts_at_once_stops_it(case):
    assert (verdict(case).verdict, verdict(case).failures) == ("stop", 6)


@given(rollout(), every(down(day * DAYS, day * DAYS + 60, "h[1-10]") for day in range(1, 15)))
def test_a_version_whose_hosts_keep_hanging_together_is_stopped(case):
    assert verdict(case).verdict == "stop"


@given(
    fleet("h[1-100]", days=20),
    driver("old", -9, "h[1-100]"),
    crashes([*range(1, 13)]),
    driver("new", 2 * DAYS, "h[1-6]"),
    every(xid(79, 3 * DAYS + 120 * turn, f"h{n}") for turn, n in enumerate([1, 7, 2, 8, 3, 9, 4, 10, 5])),
)
def test_hosts_that_were_sick_are_compared_with_others_that_were(case):
    for scope in (case.scope, case.during(2 * DAYS, 20 * DAYS)):
        result = rollout_verdict(case.ledger, scope, "new")
        assert (result.verdict, result.failures, result.other_failures) == ("wait", 5, 4)
        assert result.expected_failures == pytest.approx(5 / 2 + 5 / 11 + 4 / 9 + 3 / 7 + 2 / 5)


@given(
    hosts("h[1-100]"),
    covered(0, 20 * DAYS),
    covered(0, 20 * DAYS, "kernel", "h[11-100]"),
    covered(0, 0.5 * DAYS, "kernel", "h[1-10]"),
    covered(0, DAYS, "metrics", "h[1-10]"),
    driver("old", -9, "h[1-100]"),
    driver("new", 0, "h[1-10]"),
    crashes(range(11, 51)),
)
def test_a_version_whose_hosts_fell_silent_does_not_go_on(case):
    result = verdict(case)
    assert (result.verdict, result.more_host_days, result.coverage) == ("wait", None, pytest.approx(1 / 20))
    assert "Only 5.0% of that time has kernel logs or metrics" in result.summary


@given(rollout())
def test_no_failure_anywhere_is_no_pass(case):
    assert (verdict(case).verdict, verdict(case).more_host_days) == ("wait", None)
    with pytest.raises(Refusal, match="Versions: new, old"):
        rollout_verdict(case.ledger, case.scope, "newer")


@given(rollout(), hosts("h[1-10]", model="B200"), crashes(range(1, 9)))
def test_a_version_that_only_one_gpu_model_runs_has_nothing_to_compare(case):
    assert (verdict(case).verdict, verdict(case).models) == ("nothing to compare", ["B200"])


@pytest.mark.parametrize(("times", "wrong", "right"), [(1, "stop", "go on"), (5, "go on", "stop")])
def test_repeated_looks_at_a_rough_simulated_fleet_give_the_right_verdict(times, wrong, right):
    verdicts = [simulate(seed, "rough", times, every=20)[0] for seed in range(10)]
    assert verdicts.count(wrong) == 0
    assert verdicts.count(right) >= 8
