"""Job success, SLOs and the costliest incidents."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from gpuledger.models.settings.slo import Objectives
from gpuledger.models.stats.statistics import TOO_FEW, share_interval
from gpuledger.models.text.windows import calendar, rolling
from gpuledger.queries.job_notes import unknown_cause_advice
from gpuledger.queries.job_success import (
    job_success,
    job_success_by,
    job_success_by_size,
)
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
    output,
    xid,
)


def jobs(count, state, end=60, **more):
    return every(job(state, end - 60, end, id=f"{state}{end}_{number}", **more) for number in range(count))


def statuses(case, days=10, until=10, window=None, **targets):
    window = window or rolling(timedelta(days=days), minute(until * DAYS))
    return slo_status(case.ledger, case.scope, Objectives(**targets), window)


MIX = (
    jobs(12, "COMPLETED")
    + jobs(4, "OUT_OF_MEMORY", gpus=1)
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
def test_the_best_case_leaves_out_failures_of_unknown_cause(case):
    result = job_success(case.ledger, case.scope)
    assert (result.unknown_failures, result.best_case_success) == (1, 12 / 15)
    assert (result.best_case_start_success, result.best_case_completion_success) == (14 / 15, 12 / 14)
    assert (result.best_case_success_low, result.best_case_success_high) == share_interval(12, 15)


@given(
    hosts("h[1-2]"),
    covered(0, DAYS, "kernel", "h1"),
    jobs(2, "UNEXPLAINED"),
    jobs(3, "UNEXPLAINED", 120, on="h2"),
)
def test_kernel_logs_are_asked_for_only_where_they_are_missing(case):
    watched, both = (unknown_cause_advice(job_success(case.ledger, case.during(0, end))) for end in (90, 150))
    assert "ingest job-logs" in watched and "ingest kernel" not in watched
    assert "5 failed attempts is unknown, and 3 of them" in both and "ingest kernel" in both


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


RANGE = (
    fleet(days=10)
    + jobs(90, "COMPLETED", 10 * DAYS - 60)
    + jobs(1, "PREEMPTED", 10 * DAYS - 60)
    + jobs(9, "UNEXPLAINED")
    + jobs(20, "OUT_OF_MEMORY")
)


@given(RANGE)
def test_an_objective_is_met_or_missed_only_if_it_is_at_both_ends(case):
    results = [statuses(case, job_success=target)[1] for target in (0.9, 0.95, 0.989)]
    assert [each.status for each in results] == ["met", "unknown", "unknown"]
    assert [each.reason is not None for each in results] == [False, True, True]
    assert "9 failed attempts is unknown" in results[1].reason
    assert "too few attempts" in statuses(case, job_success=0.995)[1].reason


@given(RANGE, jobs(9, "PREEMPTED"))
def test_failures_of_unknown_cause_do_not_hide_a_certain_miss(case):
    result = statuses(case, job_success=0.95)[1]
    assert (result.status, result.reason, result.is_range) == ("missed", None, True)


@given(RANGE)
def test_the_budget_and_its_burn_have_two_ends(case):
    slo, total = statuses(case, job_success=0.95)[1], job_success(case.ledger, case.scope)
    assert (slo.value, slo.best_case_value) == (total.platform_success, total.best_case_success)
    assert (slo.sample_size, slo.budget, slo.spent, slo.burn_rate) == pytest.approx((100, 5, 10, 2))
    assert (slo.best_case_sample_size, slo.best_case_budget, slo.best_case_spent) == pytest.approx(
        (91, 4.55, 1)
    )
    assert (slo.budget_left_share, slo.best_case_budget_left_share) == pytest.approx((-1, 1 - 1 / 4.55))
    # The unknown failures came on the first day.
    assert slo.burn_rate_24h == slo.best_case_burn_rate_24h == slo.best_case_burn_rate
    later = statuses(case, until=20)[1]
    assert (later.previous_value, later.best_case_previous_value) == (slo.value, slo.best_case_value)


@given(fleet(days=10), jobs(3, "UNEXPLAINED"))
def test_nothing_but_failures_of_unknown_cause_is_no_miss_and_has_no_best_case(case):
    slo = statuses(case)[1]
    assert (slo.status, slo.value, slo.best_case_value) == ("unknown", 0, None)


@given(fleet(days=10), jobs(19, "COMPLETED"), jobs(1, "UNEXPLAINED"))
def test_a_failure_of_unknown_cause_does_not_make_a_small_sample_large_enough(case):
    assert statuses(case, job_success=0.95)[1].status == TOO_FEW


@given(fleet(days=10), down(0, HOURS, reason="see ticket"))
def test_an_outage_of_unknown_cause_counts_at_both_ends(case):
    slo = statuses(case)[0]
    assert (slo.status, slo.spent_by_cause["unknown"], slo.best_case_spent) == ("missed", 3600, 3600)


@given(
    fleet("h[1-2]"),
    down(100, 160),
    jobs(30, "UNEXPLAINED", 90),
    job(start=200, end=300, on="h[1-2]"),
    output("nccl_timeout", "ambiguous", 50),
    job(start=400, end=500, id="2"),
    xid(8, 499),
)
def test_failures_of_unknown_cause_blame_no_host_and_cost_no_incident(case):
    assert case.select("cause", "jobs") == [("unknown",)] * 32
    assert case.select("host", "risk_signs", "sign = 'job_failure'") == []
    assert [(each.lost_gpu_hours, each.job_ids) for each in costliest_incidents(case.ledger, case.scope)] == [
        (8, [])
    ]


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
        *((8, 128, []), (1, pytest.approx(8 + 64 * 40 / 60), ["1"]), (1, 4, []))
    ]


@given(hosts(), covered(0, DAYS), covered(0, 500, "jobs"), down(100, 160), down(800, 830))
def test_the_jobs_that_a_failure_ended_are_unknown_where_no_jobs_are_loaded(case):
    incidents = costliest_incidents(case.ledger, case.scope)
    assert [(each.lost_gpu_hours, each.failed_attempts, each.job_gpu_hours) for each in incidents] == [
        *((8, 0, 0), (4, None, None))
    ]
