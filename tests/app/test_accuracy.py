"""Floors under the verdicts. They leave room for chance: any seeds should pass."""

from dataclasses import replace

import pytest

from gpuledger.app.demo import Scenario
from gpuledger.models.rules.catalog import PLATFORM_CAUSES
from tests.support import T0
from tests.tools import accuracy_stragglers, real_failures
from tests.tools.accuracy import CONDITIONS, judge, simulated_site

pytestmark = pytest.mark.slow

FLEET = Scenario(hosts=48, days=30, until=T0, failures_per_1000_host_days=15)


def share(results, test):
    return sum(map(test, results)) / len(results)


def faults(results):
    return [each for each in results if each.true_cause in ("hardware", "driver")]


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    return [
        judge(simulated_site(tmp_path_factory.mktemp("fleet"), replace(FLEET, seed=seed)))
        for seed in (1, 2, 3)
    ]


def test_simulated_failures_get_their_cause_and_culprit(fleets):
    results = [each for fleet in fleets for each in fleet]
    platform = [each for each in results if each.true_cause in PLATFORM_CAUSES]
    assert share(results, lambda each: each.true_cause == "user") < 0.9
    assert share(results, lambda each: each.is_right) >= 0.96
    assert share(faults(results), lambda each: each.is_right) >= 0.82
    assert share(platform, lambda each: each.cause == "user") <= 0.05
    assert share(results, lambda each: each.blames_a_sound_host) <= 0.005


def test_the_skewed_clocks_of_the_accuracy_report_do_cost_verdicts(fleets, tmp_path):
    skewed = judge(simulated_site(tmp_path, replace(FLEET, **CONDITIONS["Clocks up to 15 minutes off"])))
    assert share(faults(skewed), lambda each: each.is_right) < share(
        faults(fleets[0]), lambda each: each.is_right
    )


def test_most_wrong_and_slow_gpus_are_named_and_no_sound_one(tmp_path):
    small = replace(accuracy_stragglers.FLEET, hosts=24, days=8, defective_share=0.08)
    score = accuracy_stragglers.Score().add(simulated_site(tmp_path, small))
    assert score.named_share >= 0.7
    assert score.false_names == []


def test_the_first_real_failures_blame_neither_user_nor_host_wrongly():
    cases = real_failures.grade(real_failures.SETS[0])
    assert not [case for case in cases if case.blames_user_for_platform or case.blames_host_for_user]
    assert share(cases, lambda case: case.is_right) >= 0.9
