import pytest

from gpuledger.queries.drains import deadline_effect, drain_times, drain_times_by, slowest_drains
from tests.queries.history import (
    DAYS,
    HOURS,
    boot,
    change,
    covered,
    down,
    drain,
    every,
    fleet,
    given,
    hosts,
    job,
    pod,
    xid,
)

# Nineteen drains that took 1 to 19 minutes.
BUSY = fleet("h[1-20]", days=4) + every(
    job("COMPLETED", 0, 100 + number, f"h{number}", str(number)) + drain(100, 100 + number, 200, f"h{number}")
    for number in range(1, 20)
)
STUCK = job("RUNNING", 0, None, "h20", "77", user="ben", time_limit_seconds=604800) + drain(DAYS, on="h20")


def minutes(case):
    times = drain_times(case.ledger, case.scope)
    return [each and each / 60 for each in (times.p50_seconds, times.p90_seconds, times.p99_seconds)]


@given(BUSY)
def test_percentiles_of_finished_drains(case):
    assert minutes(case) == [10, 18, 19]
    assert not drain_times(case.ledger, case.scope).is_too_few


@given(BUSY, STUCK)
def test_a_drain_open_for_three_days_tops_the_list_and_lengthens_the_tail(case):
    top, second, *_ = slowest_drains(case.ledger, case.scope)
    assert (top.host, top.is_open, top.waited_seconds) == ("h20", True, 3 * 86400)
    assert (top.blocking_job_id, top.blocking_user, top.time_limit_seconds) == ("77", "ben", 604800)
    assert second.host == "h19"
    times = drain_times(case.ledger, case.scope)
    assert (times.count, times.open, times.p99_seconds, times.longest_seconds) == (20, 1, None, 3 * 86400)


@given(BUSY, STUCK)
def test_an_open_drain_shows_in_later_periods_without_joining_their_percentiles(case):
    later = drain_times(case.ledger, case.during(2 * DAYS, 4 * DAYS))
    assert (later.count, later.open) == (0, 1)


@given(BUSY, drain(300, 300, 400, "idle[1-200]"))
def test_200_drains_of_idle_hosts_do_not_shorten_the_tail(case):
    assert minutes(case) == [10, 18, 19]
    times = drain_times(case.ledger, case.scope)
    assert (times.count, times.idle) == (19, 200)


@given(fleet(), down(50, 60, state="drained"), down(60, 90, state="drained", reason="RMA"))
def test_the_event_table_alone_cannot_time_a_drain(case):
    times = drain_times(case.ledger, case.scope)
    assert (times.count, times.not_measurable, times.p50_seconds, times.coverage) == (0, 1, None, 0)
    assert deadline_effect(case.ledger, case.scope, 60) is None


@given(covered(0, DAYS, "drains"), drain(10, None, 400), drain(500))
def test_the_controller_log_alone_cannot_either(case):
    times = drain_times(case.ledger, case.scope)
    assert (times.count, times.open, times.not_measurable) == (0, 0, 2)


@given(fleet(), job("RUNNING", 0, None), drain(12 * HOURS), covered(0, 9 * DAYS, "metrics", "h1"))
def test_an_open_drain_is_only_as_old_as_the_schedulers_last_word(case):
    assert drain_times(case.ledger, case.scope).longest_seconds == 12 * 3600


@given(fleet(), job("COMPLETED", 0, 500), drain(10, None, 40))
def test_a_drain_that_was_called_off_is_neither_open_nor_finished(case):
    times = drain_times(case.ledger, case.scope)
    assert (times.count, times.open, times.p50_seconds, times.longest_seconds) == (1, 0, None, 1800)


@given(
    fleet(),
    job("COMPLETED", 0, 40),
    change("drain", 10),
    change("drain", 20, reason="again"),
    change("up", 60),
)
def test_a_repeated_request_is_the_same_drain_and_the_last_job_ends_it(case):
    assert case.select("requested_at, drained_at, returned_at, blocking_job_id", "drains") == [
        (10, 40, 60, "1")
    ]


@given(
    fleet(),
    job("FAILED", 0, 50, gpus=6),
    job("COMPLETED", 0, 140, id="2", gpus=2),
    xid(48, 15),
    drain(20, 140, 200),
    boot(150),
    boot(190),
)
def test_the_phases_and_the_gpus_stranded_behind_the_last_job(case):
    times = drain_times(case.ledger, case.scope)
    phases = {each.phase: each.median_seconds / 60 for each in times.phases}
    assert phases == {"detect": 5, "drain": 120, "repair": 50, "return": 10}
    assert (times.stranded_gpu_hours, times.is_too_few) == (6 * 1.5, True)
    assert slowest_drains(case.ledger, case.scope)[0].blocking_job_id == "2"


@given(fleet(), job("COMPLETED", 0, 60, gpus=None), drain(20, 60, 90))
def test_unknown_gpu_counts_and_unseen_phases_stay_unknown(case):
    times = drain_times(case.ledger, case.scope)
    assert times.stranded_gpu_hours is None
    assert [each.median_seconds for each in times.phases] == [None, 2400, None, None]


@given(
    fleet("h[1-2]", pool="a"),
    hosts("h3", pool="b"),
    job("COMPLETED", 0, 11 * HOURS, "h[1-2]", gpus=4),
    job("COMPLETED", 0, 2 * HOURS, "h3", "2"),
    drain(HOURS, 11 * HOURS, 12 * HOURS, "h[1-2]"),
    drain(HOURS, 2 * HOURS, 3 * HOURS, "h3"),
)
def test_a_deadline_saves_the_wait_beyond_it_and_kills_each_job_once(case):
    effect = deadline_effect(case.ledger, case.scope, 4 * 3600)
    assert (effect.drains_cut_short, effect.saved_host_hours, effect.saved_stranded_gpu_hours) == (2, 12, 72)
    assert (effect.killed_jobs, effect.killed_gpu_hours) == (1, 4 * 5)
    assert effect.lost_gpu_hours == pytest.approx(4 * (30 + 10) / 60)
    assert deadline_effect(case.ledger, case.scope, 10 * 3600).killed_jobs == 0
    assert deadline_effect(case.ledger, case.scope, 4 * 3600, "pool", "b").drains_cut_short == 0
    assert [(each.group, each.count) for each in drain_times_by(case.ledger, case.scope, "pool")] == [
        *(("a", 2), ("b", 1))
    ]


@given(
    fleet(),
    job("FAILED", 0, 30, scheduler="k8s"),
    job("COMPLETED", 30, 200, scheduler="k8s"),
    pod("team/p", 0, 200),
    drain(20, 200, 300),
)
def test_a_pod_holds_its_drain_across_container_restarts(case):
    (slowest,) = slowest_drains(case.ledger, case.scope)
    assert (slowest.blocking_pod, slowest.waited_seconds) == ("team/p", 180 * 60)
    assert deadline_effect(case.ledger, case.scope, 40 * 60).killed_gpu_hours == pytest.approx(8 * 0.5)
