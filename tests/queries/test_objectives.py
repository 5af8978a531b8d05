"""Job success, SLOs and the costliest incidents."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from gpuledger.models.settings.slo import Objectives
from gpuledger.models.stats.statistics import TOO_FEW
from gpuledger.models.text.windows import calendar, rolling
from gpuledger.queries.job_success import job_success, job_success_by, job_success_by_size
from gpuledger.queries.reliability.costs import costliest_incidents
from gpuledger.queries.reliability.slo import slo_status
from tests.queries.history import (
    DAYS,
    HOURS,
    covered,
    down,
    driver,
    every,
    fleet,
    given,
    hosts,
    job,
    minute,
    xid,
)


def jobs(count, state, end=60, **more):
    return every(job(state, end - 60, end, id=f"{state}{end}_{number}", **more) for number in range(count))


def statuses(case, days=10, until=10, window=None, **targets):
    window = window or rolling(timedelta(days=days), minute(until * DAYS))
    return slo_status(case.ledger, case.scope, Objectives(**targets), window)


MIX = (
    jobs(12, "COMPLETED")
    + jobs(4, "FAILED", gpus=1)
    + jobs(2, "NODE_FAIL", gpus=512)
    + jobs(1, "START_FAILED")
    + jobs(1, "UNEXPLAINED")
    + jobs(3, "CANCELLED", cancelled_by="owner")
    + job("RUNNING", end=None)
)


@given(MIX)
def test_success_with_and_without_user_causes(case):
    result = job_success(case.ledger, case.scope)
    assert (result.attempts, result.left_out, result.is_too_few) == (20, {"cancelled": 3, "running": 1}, True)
    assert (result.success, result.start_success, result.completion_success) == (12 / 20, 19 / 20, 12 / 19)
    assert (result.platform_success, result.platform_start_success) == (12 / 16, 15 / 16)
    assert result.platform_completion_success == 12 / 15


@given(MIX)
def test_lost_gpu_hours_by_cause_and_by_size(case):
    result = job_success(case.ledger, case.scope)
    assert {each.cause: (each.attempts, each.lost_gpu_hours) for each in result.causes} == {
        "hardware": (2, 1024), "driver": (0, 0), "scheduler": (1, 8), "user": (4, 4), "unknown": (1, 8),
    }  # fmt: skip
    sizes = [
        (each.group, each.failed, each.lost_gpu_hours)
        for each in job_success_by_size(case.ledger, case.scope)
    ]
    assert sizes == [("1", 4, 4), ("2-8", 2, 16), ("512+", 2, 1024)]


@given(jobs(2, "COMPLETED"), jobs(1, "FAILED", 120, gpus=None))
def test_an_attempt_counts_in_the_period_of_its_end_and_unknown_gpus_are_not_zero(case):
    first, second, third = (job_success(case.ledger, case.during(at, at + 60)) for at in (60, 120, 180))
    assert (first.success, second.success, third.success) == (1, 0, None)
    assert (first.lost_gpu_hours, second.lost_gpu_hours, third.lost_gpu_hours) == (0, None, None)


@given(
    hosts("h[1-2]"), driver("550", -9), driver("570", -9, "h2"), job(), job("COMPLETED", on="h[1-2]", id="2")
)
def test_a_job_across_driver_versions_is_mixed(case):
    groups = job_success_by(case.ledger, case.scope, "driver")
    assert {each.group: each.success for each in groups} == {"550": 0, "mixed": 1}


# 100 host-days allow 72 minutes.
@given(
    fleet("h[1-10]", days=20),
    down(DAYS, DAYS + 18),
    down(10 * DAYS - 18, 10 * DAYS + 90, "h2", "driver hung"),
)
def test_the_budget_is_split_by_cause_and_burns_at_its_rate(case):
    first, _ = statuses(case)
    assert (first.status, first.previous_value) == ("met", None)
    assert (first.budget, first.budget_left_share, first.burn_rate) == pytest.approx((72 * 60, 0.5, 0.5))
    assert first.burn_rate_24h == pytest.approx(2.5)
    assert {cause: seconds for cause, seconds in first.spent_by_cause.items() if seconds} == {
        "hardware": 18 * 60, "driver": 18 * 60,
    }  # fmt: skip
    second, _ = statuses(case, until=20)
    assert (second.status, second.spent, second.previous_value) == ("missed", 90 * 60, first.value)
    assert statuses(case, until=20, availability=0.99)[0].status == "met"


@given(
    fleet("h[1-10]", days=10), down(0, 72), jobs(199, "COMPLETED"), jobs(1, "PREEMPTED"), jobs(50, "TIMEOUT")
)
def test_landing_on_the_default_targets_meets_them_whatever_users_do(case):
    assert [(each.target, each.status) for each in statuses(case)] == [(0.9995, "met"), (0.995, "met")]


@given(hosts(), covered(0, DAYS), jobs(20, "COMPLETED"))
def test_a_gap_or_a_small_sample_never_meets_an_objective(case):
    assert [each.status for each in statuses(case)] == ["unknown", TOO_FEW]
    assert {(each.status, each.value, each.budget_left_share) for each in statuses(case, until=30)} == {
        ("unknown", None, None)
    }


@given(hosts(), covered(0, DAYS), down(0, HOURS), jobs(3, "PREEMPTED"))
def test_a_gap_or_a_small_sample_does_not_hide_a_certain_miss(case):
    assert [each.status for each in statuses(case)] == ["missed", "missed"]


@given(fleet(days=40), down(29 * DAYS + 22 * HOURS, 30 * DAYS))
def test_a_calendar_month_begins_in_the_sites_zone(case):
    for zone, spent in (("UTC", 0), ("Europe/Berlin", 7200)):
        assert statuses(case, window=calendar("month", minute(40 * DAYS), ZoneInfo(zone)))[0].spent == spent


@given(
    fleet("h[1-16]"),
    job(start=0, end=600, on="h[1-8]"),
    xid(79, 599),
    down(600, 660),
    down(800, 920, "h[9-16]", "PDU failure"),
    down(1000, 1030, "h2"),
)
def test_the_costliest_incidents_count_down_hosts_and_lost_jobs(case):
    incidents = costliest_incidents(case.ledger, case.scope)
    assert [(len(each.hosts), each.lost_gpu_hours, each.job_ids) for each in incidents] == [
        *((1, 8 + 640, ["1"]), (8, 128, []), (1, 4, []))
    ]


@given(hosts(), covered(0, DAYS), covered(0, 500, "jobs"), down(100, 160), down(800, 830))
def test_the_jobs_that_a_failure_ended_are_unknown_where_no_jobs_are_loaded(case):
    incidents = costliest_incidents(case.ledger, case.scope)
    assert [(each.lost_gpu_hours, each.failed_attempts, each.job_gpu_hours) for each in incidents] == [
        *((8, 0, 0), (4, None, None))
    ]
