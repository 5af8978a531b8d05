"""The repair ladder, which step fixes which fault, and the probe before a host returns."""

from dataclasses import replace
from itertools import count

import pytest

from gpuledger.ingest.sources.checks import check_event
from gpuledger.models.ledger.tables.common import EVENTS
from gpuledger.models.settings import Settings
from gpuledger.queries.advice import advise
from gpuledger.queries.advice.fixes import fixes, repair_trials
from gpuledger.queries.advice.host_report import host_report
from gpuledger.queries.advice.remediation import next_steps
from gpuledger.queries.exclusions import assess
from gpuledger.queries.reliability.alerts import current_alerts
from tests.queries.history import DAYS, HOURS, boot, down, event, every, fleet, given, job, minute, xid
from tests.queries.test_health import check, repair

FLEET = fleet("h[1-9]", days=60)


def on(host, *parts):
    return [(table, row | {"host": host}) for table, row in every(parts)]


def lost(day, then=None):
    """A lost GPU, the boot that ends it, and perhaps a statement of what that boot really was."""
    facts = xid(79, day * DAYS) + boot(day * DAYS + 30)
    return facts + (repair(then, day * DAYS + 2 * HOURS, day) if then else [])


def probe(result, when):
    rows = check(result, when, "probe.memory")
    return rows + (check("passed", when, "probe") if result == "passed" else [])


def speeds(*shares, start=59 * DAYS, step=HOURS, name="probe.memory"):
    """Probes of four GPUs that pass, with the first at these shares of the others' speed."""
    rows = [
        check_event(name, minute(when), True, gpu=f"GPU-{gpu}", value=1 if gpu else share)
        for when, share in zip(count(start, step), shares)
        for gpu in range(4)
    ] + [check_event("probe", minute(start + turn * step), True) for turn in range(len(shares))]
    return [(EVENTS, row | {"host": "h1"}) for row in rows]


SLOW = speeds(0.8, 0.8, 0.8, 0.8)
AGAIN = xid(79, 59 * DAYS)
FAILED = probe("failed", 59 * DAYS)
LADDER = {
    "a first fault takes a reboot": (AGAIN, "reboot", True),
    "a reboot that was seen is not tried again": (lost(50) + AGAIN, "power cycle", True),
    "three reboots are still only reboots": (lost(50) + lost(51) + lost(52) + AGAIN, "power cycle", True),
    "a stated step counts": (lost(50, "power-cycle") + AGAIN, "rebuild", True),
    "a lower one after it does not go back": (lost(50, "rebuild") + lost(55) + AGAIN, "RMA", True),
    "a fix that held so far is a step too": (lost(55), "power cycle", False),
    "an old one is forgotten": (lost(1) + AGAIN, "reboot", True),
    "a new part starts afresh": (lost(50, "rebuild") + lost(52, "replace") + AGAIN, "reboot", True),
    "failed remapping needs a part at once": (xid(64, 59 * DAYS), "RMA", True),
    "a fault that went by itself was not rebooted": (
        check("failed", 50 * DAYS) + check("passed", 51 * DAYS) + boot(55 * DAYS) + FAILED,
        "reboot",
        True,
    ),
    "a wrong result is due its reboot, whatever passes": (
        FAILED + probe("passed", 59 * DAYS + 9),
        "reboot",
        True,
    ),
    "a slow GPU takes a reboot": (SLOW, "reboot", True),
    "one that stays slow climbs": (SLOW + boot(59 * DAYS + 2 * HOURS + 5), "power cycle", True),
    "but not before it is probed again": (SLOW + boot(59 * DAYS + 4 * HOURS), "power cycle", False),
    "a reboot has not failed until the check has run again": (
        FAILED + boot(59 * DAYS + 30),
        "power cycle",
        False,
    ),
    "and then it has": (FAILED + boot(59 * DAYS + 30) + probe("failed", 59 * DAYS + 35), "power cycle", True),
    "a GPU that stays missing needs no new sign": (
        event("gpu_missing", 59 * DAYS, origin="metric") + boot(59 * DAYS + 30),
        "power cycle",
        True,
    ),
    "one defect that shows in two ways has one ladder": (lost(58.9) + FAILED, "power cycle", True),
}


@pytest.mark.parametrize(
    ("step", "is_due"),
    [pytest.param(*rest, id=name, marks=given(FLEET, facts)) for name, (facts, *rest) in LADDER.items()],
)
def test_the_next_step_is_the_one_above_the_highest_that_was_really_taken(case, step, is_due):
    assert [(each.step, each.is_due) for each in next_steps(case.ledger, case.scope)] == [(step, is_due)]


@given(FLEET, lost(50), lost(55, "rebuild"))
def test_the_ladder_of_an_earlier_time_knows_no_later_step(case):
    (step,) = next_steps(case.ledger, case.during(0, 55 * DAYS + 10))
    assert (step.step, step.tried, step.is_unresolved) == ("power cycle", "reboot", True)


@given(
    FLEET,
    on("h1", lost(10), lost(12, "power-cycle")),
    on("h2", lost(10), lost(30)),
    # Out of service, it had no chance to fail again.
    on("h3", lost(10), down(11 * DAYS, None, reason="maintenance")),
    # One failure and one success so far, both too young to count.
    on("h4", lost(57), lost(58)),
    # Nobody has probed it since its pass.
    on("h5", probe("failed", 10 * DAYS), boot(10 * DAYS + 30), probe("passed", 10 * DAYS + 60)),
    on("h6", check("failed", 10 * DAYS), check("passed", 11 * DAYS), check("passed", 20 * DAYS)),
)
def test_a_step_has_held_only_after_a_week_in_service_and_watched(case):
    trials = repair_trials(case.ledger, case.scope)
    found = {(each.group, each.step): each for each in fixes(trials)}
    assert {key: (each.tried, each.came_back, each.held, each.unproven) for key, each in found.items()} == {
        ("check", "none seen"): (1, 0, 1, 0),
        ("check", "reboot"): (1, 0, 0, 1),
        ("gpu_lost", "reboot"): (6, 2, 2, 2),
        ("gpu_lost", "power cycle"): (1, 0, 1, 0),
    }
    reboot = found["gpu_lost", "reboot"]
    assert (reboot.judged, reboot.held_share, reboot.is_too_few) == (3, 2 / 3, True)
    assert reboot.follow_up_days == pytest.approx(2 + 20 + 30 + 1 + 1 + 2 - 6 * 30 / DAYS)
    assert found["check", "reboot"].held_share is None
    (within,) = repair_trials(case.ledger, case.during(57 * DAYS, 58 * DAYS))
    assert (within.host, within.result) == ("h4", "came back")


@given(FLEET, probe("failed", DAYS), boot(DAYS + 30), probe("failed", 20 * DAYS))
def test_a_step_has_not_held_if_the_check_never_passed_after_it(case):
    assert [each.result for each in repair_trials(case.ledger, case.scope)] == ["came back"]


NOW = 60 * DAYS
NIGHTLY = probe("passed", 57 * DAYS) + probe("passed", 58 * DAYS)
SERVICED = down(59 * DAYS, 59.5 * DAYS, reason="maintenance")
OURS = down(59 * DAYS, None, reason="gpuledger:repeat_offender", state="drained")
FAILED_AT_FULL = check("failed", 59 * DAYS, "probe.memory_full") + repair("rebuild", NOW - 60)
RETURNS = {
    "a fault that only the full level finds takes that level": (
        FAILED_AT_FULL
        + probe("passed", NOW - 30)
        + check("passed", NOW - 20, "probe.full", gpu_uuid="GPU-1"),
        False,
    ),
    "also if it was slowness": (
        speeds(0.5, 0.5, 0.5, name="probe.host_copy")
        + repair("reboot", NOW - 60)
        + probe("passed", NOW - 30),
        False,
    ),
    "a full probe of the host ends that": (
        FAILED_AT_FULL + probe("passed", NOW - 30) + check("passed", NOW - 30, "probe.full"),
        True,
    ),
    "GPUs in MIG mode do not keep a host out for good": (
        NIGHTLY + lost(59) + check("passed", NOW - 30, "probe.usable"),
        True,
    ),
    "a stated repair is no proof": (FAILED + repair("rebuild", NOW - 60), False),
    "a probe after it is": (FAILED + repair("rebuild", NOW - 60) + probe("passed", NOW - 30), True),
    "one that skipped a GPU is not": (
        FAILED + boot(NOW - 40) + check("passed", NOW - 30, "probe.memory"),
        False,
    ),
    "nor is one from before the boot": (FAILED + probe("passed", NOW - 50) + boot(NOW - 40), False),
    "nor one with a GPU still slow": (
        speeds(*[0.8] * 8, step=4) + repair("reboot", 59 * DAYS + 25),
        False,
    ),
    "one at full speed is": (speeds(0.8, 0.8, 0.8, 1, step=10) + repair("reboot", 59 * DAYS + 25), True),
    "nor is a reboot": (NIGHTLY + lost(59), False),
    "unless the host is not probed": (check("passed", 58 * DAYS, "probe.passive") + lost(59), True),
    "or not any longer": (probe("passed", DAYS) + lost(59), True),
    "a first probe does not reopen the past": (lost(40) + check("passed", NOW - 9, "probe.memory"), True),
    "maintenance takes a probe": (NIGHTLY + SERVICED, False),
    "one from its start will not do": (NIGHTLY + SERVICED + probe("passed", 59 * DAYS + 5), False),
    "one from its end will": (NIGHTLY + SERVICED + probe("passed", 59.5 * DAYS - 20), True),
    "but not before its last boot": (
        NIGHTLY + SERVICED + probe("passed", 59.5 * DAYS - 20) + boot(59.5 * DAYS - 10),
        False,
    ),
    "a single burn-in holds nothing back": (probe("passed", 58 * DAYS) + SERVICED, True),
    "our own drain takes a probe": (NIGHTLY + OURS, False),
    "and ends with it": (NIGHTLY + OURS + probe("passed", NOW - 5), True),
    "a new machine is not the one that was probed": (FAILED + event("machine_replaced", NOW - 60), True),
}


@pytest.mark.parametrize(
    "may_return",
    [pytest.param(may, id=name, marks=given(FLEET, facts)) for name, (facts, may) in RETURNS.items()],
)
def test_a_host_that_is_probed_returns_only_after_passing(case, may_return):
    def health(**settings):
        result = assess(case.ledger, replace(case.scope, until=minute(NOW)), Settings(**settings))
        own = result.hosts[case.cluster, "h1"]
        return own.rule, own.is_listed, own.gate

    free = None, False, "clear"
    assert health(exclusion={"cap": 0}) == (free if may_return else ("awaiting_probe", True, "excluded"))
    assert may_return or health(repair={"require_probe": False}) == free


@given(FLEET, FAILED_AT_FULL, repair("reboot", NOW - 30, 1))
def test_the_next_step_names_the_level_that_the_probe_needs(case):
    report = host_report(case.ledger, case.scope, Settings(), "h1", minute(NOW))
    assert "--level full" in report.next_step


TIMEOUTS = [
    (EVENTS, {"host": "h1", **check_event("probe.memory", minute(DAYS + turn), False, is_timeout=True)})
    for turn in range(3)
]
CLEARING = {
    "passes alone leave a wrong result": (probe("failed", DAYS) + NIGHTLY, None),
    "so does a boot alone": (probe("failed", DAYS) + boot(2 * DAYS), None),
    "or one from before": (boot(DAYS - 1) + probe("failed", DAYS) + NIGHTLY, None),
    "a boot and a pass clear it": (probe("failed", DAYS) + boot(2 * DAYS) + NIGHTLY, 57 * DAYS),
    "in either order": (probe("failed", DAYS) + NIGHTLY + boot(59 * DAYS), 59 * DAYS),
    "a pass clears timeouts": (TIMEOUTS + NIGHTLY, 57 * DAYS),
    **{
        f"and {name}": (check("failed", DAYS, name) + check("passed", 2 * DAYS, name), 2 * DAYS)
        for name in ("probe.passive", "gemm")
    },
}


@pytest.mark.parametrize(
    "end", [pytest.param(end, id=name, marks=given(FLEET, facts)) for name, (facts, end) in CLEARING.items()]
)
def test_a_wrong_result_in_a_probe_takes_more_than_a_pass(case, end):
    rows = case.ledger.rows("select ended_at from unfit_spans where cluster = $cluster", cluster=case.cluster)
    assert rows == [{"ended_at": end and minute(end)}]


@given(FLEET, speeds(*[1] * 18, step=10), probe("failed", 59 * DAYS + 75))
def test_of_a_hosts_passes_each_hours_first_is_kept_with_the_last_and_the_one_after_trouble(case):
    sql = "select occurred_at from events where cluster = $cluster and message = 'probe passed' order by all"
    kept = [row["occurred_at"] for row in case.ledger.rows(sql, cluster=case.cluster)]
    assert kept == [minute(59 * DAYS + each) for each in (0, 60, 80, 120, 170)]


def running(gpus, hours):
    limit = round(hours * 3600 + DAYS * 60)
    return job("RUNNING", 59 * DAYS, None, gpus=gpus, time_limit_seconds=limit)


MOVES = {
    "a fatal fault costs a kill": (AGAIN + running(8, 10), "failure trend", 40 * 60),
    "or the little that is left": (AGAIN + running(8, 0.1), "failure trend", 360),
    "a wrong result costs all the rest": (FAILED + running(8, 10), "failure trend", 10 * 3600),
    "a slow GPU only its share": (SLOW + running(8, 10), "throttling", pytest.approx(2 * 3600)),
    "and is unknown for a job that may not hold it": (SLOW + running(1, 10), "throttling", None),
}


@pytest.mark.parametrize(
    ("trigger", "seconds"),
    [pytest.param(*rest, id=name, marks=given(FLEET, facts)) for name, (facts, *rest) in MOVES.items()],
)
def test_staying_on_an_unfit_host_costs_what_its_fault_does(case, trigger, seconds):
    (move,) = advise(case.ledger, replace(case.scope, until=minute(NOW)), Settings().advice).moves
    assert (move.trigger, move.stay_seconds) == (trigger, seconds)


@given(FLEET, FAILED, boot(59 * DAYS + 30), probe("passed", 59 * DAYS + 35))
def test_a_host_that_was_rebooted_and_has_passed_is_no_longer_flagged(case):
    assert advise(case.ledger, replace(case.scope, until=minute(NOW)), Settings().advice).flags == []


def test_a_host_that_we_keep_out_raises_an_alert_also_without_gpus(site):
    def firing(hours):
        alerts = current_alerts(ledger, Settings(), minute(59 * DAYS + hours * HOURS)).firing
        return [
            (each.name, each.host) for each in alerts if each.host and each.name != "GpuledgerHostFlagged"
        ]

    facts = fleet("cpu[1-2]", days=60, gpus=0) + on("cpu1", check("failed", DAYS), OURS)
    facts += on("cpu2", check("failed", DAYS))
    facts += check("failed", 56 * DAYS) + OURS + check("passed", 59 * DAYS + 2 * HOURS)
    with site.land(*FLEET, *facts).open() as ledger:
        unfit = [("GpuledgerHostUnfit", "cpu1"), ("GpuledgerHostUnfit", "cpu2")]
        assert (firing(7), firing(9)) == (unfit, [("GpuledgerHostNotReleased", "h1"), *unfit])


def test_a_probe_that_does_not_come_raises_an_alert(site):
    def subjects(hours):
        alerts = current_alerts(ledger, Settings(), minute(59 * DAYS + hours * HOURS)).firing
        return [each.subject for each in alerts if each.name == "GpuledgerSourceStale"]

    with site.land(*FLEET, *FAILED, *repair("rebuild", 59 * DAYS + HOURS)).open() as ledger:
        assert (subjects(6), subjects(7)) == ([], ["probes"])
