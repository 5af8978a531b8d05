"""The verdict on a driver's rollout, on made-up and simulated fleets."""

from math import log

import pytest

from gpuledger.models.errors import Refusal
from gpuledger.queries.reliability.rollout import rollout_verdict
from tests.queries.history import DAYS, boot, driver, every, fleet, given, hosts, xid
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
    verdicts = [simulate(seed, times, is_rough=True, every=10)[0] for seed in range(10)]
    assert verdicts.count(wrong) == 0
    assert verdicts.count(right) >= 8
