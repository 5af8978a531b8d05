"""Remediation, the RMA pack and the post-mortem of a job."""

import pytest

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import OVERRIDES
from gpuledger.queries.advice.remediation import reboot_loops, recurrence, whole_host_cost
from gpuledger.queries.advice.rma import rma_pack
from gpuledger.queries.postmortem import postmortem
from tests.queries.history import (
    DAYS,
    HOURS,
    boot,
    covered,
    down,
    event,
    every,
    fleet,
    given,
    hosts,
    job,
    minute,
    output,
    slot,
    xid,
)
from tests.support import at


def boots(host, *times):
    return every(boot(when, host) for when in times)


def fixed(host, *days, code=79, **more):
    return every(xid(code, day * DAYS, host, **more) + boot(day * DAYS + 30, host) for day in days)


@given(
    fleet("h[1-4]"),
    boots("h1", 0, 45, 90, 120),
    boots("h2", 0, 45, 91),
    boots("h3", 0, 9),
    boots("h4", 0, 1, 30, 31),
)
def test_a_loop_is_more_than_two_reboots_in_90_minutes(case):
    assert [(each.host, each.reboots) for each in reboot_loops(case.ledger, case.scope)] == [("h1", 4)]


@given(
    fleet("h[1-4]", days=30),
    fixed("h1", 1, 3),
    fixed("h2", 1, 12),
    fixed("h3", 1) + fixed("h3", 2, code=48),
    fixed("h4", 28),
)
def test_a_fault_came_back_if_its_family_did_within_a_week_of_the_reboot(case):
    lost, memory = recurrence(case.ledger, case.scope)
    assert (lost.group, lost.rebooted, lost.came_back, lost.coverage) == ("gpu_lost", 5, 1, 5 / 6)
    assert (memory.rebooted, memory.came_back, memory.is_too_few) == (1, 0, True)


@given(fleet("h[1-2]"), xid(79, 50), down(60, 60 + 10 * HOURS), down(300, 300 + 10 * HOURS, "h2", "PSU"))
def test_taking_out_a_host_for_one_gpu_idles_the_other_seven(case):
    (cost,) = whole_host_cost(case.ledger, case.scope)
    assert (cost.failures, cost.healthy_gpu_hours, cost.down_time_share) == (1, 70, 0.5)


@given(
    fleet(days=30, model="H100"),
    fixed("h1", 1, gpu_uuid="GPU-old", serial="1650", source="kern.log", line=7),
    fixed("h1", 3),
    job(end=DAYS + 1),
    job(start=2 * DAYS, end=3 * DAYS + 1, id="2", user="ben"),
    xid(74, DAYS + 0.2, gpu=1, gpu_uuid="GPU-sibling"),
    xid(63, 5 * DAYS, gpu_uuid="GPU-new"),
)
def test_the_rma_pack_holds_one_boards_story(case):
    pack = rma_pack(case.ledger, "1650", case.cluster)
    assert (pack.gpu_uuid, pack.model, pack.slots[0]["pci"]) == ("GPU-old", "H100", slot(0))
    assert (pack.fatal_incidents, pack.came_back_after_reset, pack.users_hit) == (2, 1, 2)
    assert pack.incidents[0].raw_lines == [{"occurred_at": at(1), "message": "NVRM: Xid 79"}]
    assert {each["gpu_uuid"]: each["fatal_incidents"] for each in pack.siblings} == {
        "GPU-sibling": 0,
        "GPU-new": 0,
    }
    assert rma_pack(case.ledger, "GPU-sibling", case.cluster).incidents == []
    successor = rma_pack(case.ledger, f"h1/{slot(0)}.0", case.cluster)
    assert (successor.gpu_uuid, successor.fatal_incidents, len(successor.incidents)) == ("GPU-new", 0, 1)
    with pytest.raises(Refusal, match="not a known GPU"):
        rma_pack(case.ledger, "GPU-other", case.cluster)


@given(
    job(on="h[1-4]"),
    covered(0, 200, "kernel", "h[1-3]"),
    xid(92, 50, "h2"),
    xid(79, 98, "h2", source="kern.log", line=812),
    event("sxid", 98.2, "h2", code=20034, severity="fatal"),
    xid(45, 99, "h[1,3]", repeats=40),
    down(101, 200, "h3", "fan fault", "drained"),
    output("collective_timeout", "ambiguous", 50),
)
def test_the_timeline_separates_the_first_fault_from_cascade_and_clean_up(case):
    result = postmortem(case.ledger, "1", case.cluster)
    (story,) = result.attempts
    assert [(each.phase, each.host, each.repeats) for each in story.timeline if each.phase != "job"] == [
        ("warning", "h2", 1),
        ("first fault", "h2", 1),
        ("cascade", "h2", 1),
        ("clean-up", "h1", 40),
        ("clean-up", "h3", 40),
        ("context", "h3", 1),
        ("cascade", None, 1),
    ]
    assert (story.evidence, story.source, story.line) == ("NVRM: Xid 79", "kern.log", 812)
    assert (story.hosts_without_logs, result.avoid_hosts, result.is_retry_safe) == (["h4"], ["h2"], True)


@given(job(end=20), every(xid(119, when) for when in range(0, 30, 2)))
def test_a_repeat_of_an_earlier_fault_is_the_jobs_first_fault(case):
    (story,) = postmortem(case.ledger, "1", case.cluster).attempts
    assert [each.host for each in story.timeline if each.phase == "first fault"] == ["h1"]


@given(
    hosts(),
    job("PREEMPTED"),
    job(id="2"),
    job("UNEXPLAINED", id="3"),
    job("CANCELLED", id="4", cancelled_by="admin"),
    job("NODE_FAIL", id="5") + job("RUNNING", 101, None, id="5"),
    job("PENDING", None, None, None, "6"),
)
def test_a_retry_is_safe_only_after_a_platform_cause(case):
    results = [postmortem(case.ledger, job_id, case.cluster) for job_id in "123456"]
    assert [each.is_retry_safe for each in results] == [True] + [False] * 5
    assert [each.state for each in results[4].attempts] == ["NODE_FAIL", "RUNNING"]


@given(job(on="h[1-2]"), covered(0, 999, "kernel", "h1"))
def test_an_unknown_verdict_says_what_to_load(case):
    (attempt,) = postmortem(case.ledger, "1", case.cluster).attempts
    assert "ingest job-logs FILE --job 1 " in attempt.next_steps[0]
    assert attempt.next_steps[1].startswith("Load the kernel log of h2:")


@given(fleet("h[1-2]"), job(on="h[1-2]"), output("collective_timeout", "ambiguous", 50))
def test_with_everything_loaded_it_says_what_to_run(case):
    (attempt,) = postmortem(case.ledger, "1", case.cluster).attempts
    assert "NCCL_DEBUG" in attempt.next_steps[0]
    assert not any("ingest" in step for step in attempt.next_steps)


@given(job(), xid(79, 99))
def test_a_settled_verdict_asks_for_nothing(case):
    assert postmortem(case.ledger, "1", case.cluster).attempts[0].next_steps == []


@given(hosts(), job("CANCELLED", end=900, gpus=1, cancelled_by="owner"), xid(79, 99))
def test_a_cancelled_job_that_a_fault_may_have_missed_is_not_retried(case):
    result = postmortem(case.ledger, "1", case.cluster)
    assert (result.cause, result.is_retry_safe) == ("hardware", False)


@given(job(id="7_1"), job(id="7_2"))
def test_an_unknown_or_ambiguous_job_is_refused(case):
    for job_id, words in (("8", "has no job"), ("7", "fits 2 jobs")):
        with pytest.raises(Refusal, match=words):
            postmortem(case.ledger, job_id, case.cluster)


VERDICT = {"job_id": "1", "submitted_at": minute(10), "cause": "hardware", "note": "riser", "author": "ana"}


@given(fleet(), job(), xid(79, 600), down(610, 700), [(OVERRIDES, VERDICT | {"decided_at": minute(900)})])
def test_an_override_does_not_stretch_the_timeline_to_the_day_it_was_written(case):
    (attempt,) = postmortem(case.ledger, "1", case.cluster).attempts
    assert (attempt.rule, [each.what for each in attempt.timeline]) == (
        "override",
        ["Started", "Ended: FAILED"],
    )
