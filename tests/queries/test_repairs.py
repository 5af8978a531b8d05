"""The repair ladder, which step fixes which fault, and the probe before a host returns."""

from dataclasses import replace

import pytest

from gpuledger.models.settings import Settings
from gpuledger.queries.advice.fixes import fixes, repair_trials
from gpuledger.queries.advice.remediation import next_steps
from gpuledger.queries.exclusions import assess
from gpuledger.queries.reliability.alerts import current_alerts
from tests.queries.history import DAYS, HOURS, boot, down, event, every, fleet, given, minute, xid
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
        probe("failed", 50 * DAYS) + probe("passed", 51 * DAYS) + boot(55 * DAYS) + FAILED,
        "reboot",
        True,
    ),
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
    on("h6", probe("failed", 10 * DAYS), probe("passed", 11 * DAYS), probe("passed", 20 * DAYS)),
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
RETURNS = {
    "a stated repair is no proof": (FAILED + repair("rebuild", NOW - 60), False),
    "a probe after it is": (FAILED + repair("rebuild", NOW - 60) + probe("passed", NOW - 30), True),
    "one that skipped a GPU is not": (FAILED + check("passed", NOW - 30, "probe.memory"), False),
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


def test_a_probe_that_does_not_come_raises_an_alert(site):
    def subjects(hours):
        alerts = current_alerts(ledger, Settings(), minute(59 * DAYS + hours * HOURS)).firing
        return [each.subject for each in alerts if each.name == "GpuledgerSourceStale"]

    with site.land(*FLEET, *FAILED, *repair("rebuild", 59 * DAYS + HOURS)).open() as ledger:
        assert (subjects(6), subjects(7)) == ([], ["probes"])
