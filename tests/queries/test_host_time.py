"""Host time against a reference that looks at each second on its own."""

from collections import Counter
from dataclasses import replace
from random import Random
from zoneinfo import ZoneInfo

import pytest

from gpuledger.queries.availability import STATES, availability, availability_by, clusters_without_inventory
from gpuledger.queries.reliability.downtime import monthly_downtime, monthly_downtime_by
from gpuledger.queries.scope import hosts_left_out
from tests.queries.history import (
    DAYS,
    HOURS,
    boot,
    covered,
    down,
    drain,
    driver,
    every,
    fleet,
    given,
    hosts,
    job,
    minute,
    xid,
)

SPAN = 240


class RandomHost:
    """Times are seconds on a coarse grid, so that spans often touch, nest and have no length."""

    def __init__(self, name, random):
        def spans(most):
            starts = [random.randrange(0, SPAN, 10) for _ in range(random.randint(0, most))]
            ends = [random.choice((0, 10, 10, 20, 30, 30, 70, 999)) for _ in starts]
            return sorted({(start, start + length) for start, length in zip(starts, ends, strict=True)})

        self.name, self.gpus = name, random.choice((1, 4, 8))
        self.service = (random.randrange(30), SPAN - random.randrange(30))
        self.covered = [(0, random.randrange(SPAN)), *spans(3)]
        self.down, self.planned = spans(3), spans(2)
        self.cause = random.choice(("hardware", "driver", "unknown"))
        self.fault, self.boot, requested = (random.randrange(SPAN) for _ in range(3))
        # Called off, or drained and then returned.
        drained = requested + random.randint(1, 40)
        self.drain = (requested, random.choice((drained, None)), drained + 15)

    def facts(self):
        def records(spans, **more):
            return every(
                down(a / 60, None if b > 900 else b / 60, self.name, f"r{b}", origin="k8s", **more)
                for a, b in spans
            )

        since, until = (minute(seconds / 60) for seconds in self.service)
        return [
            *hosts(self.name, self.gpus, in_service_from=since, in_service_to=until),
            *every(covered(a / 60, b / 60, on=self.name) for a, b in self.covered),
            *covered(0, SPAN / 60, "jobs", self.name),
            *job("RUNNING", 0, None, self.name, self.name),
            *records(self.down, cause=self.cause),
            *records(self.planned, is_planned=True, state="drained"),
            *xid(79, self.fault / 60, self.name),
            *boot(self.boot / 60, self.name),
            *drain(*(each and each / 60 for each in self.drain), on=self.name, reason="ticket"),
        ]

    def state(self, second):
        def within(*spans):
            return any(start <= second < end for start, end in spans)

        requested, drained, returned = self.drain
        outages = [*self.down, *([(drained, returned)] if drained else [])]
        # No reason here names the fault, so no return repairs it.
        repaired = self.boot if self.boot > self.fault else 999
        tests = {
            None: not within(self.service),
            "unknown": not within(*self.covered),
            "down": within(*outages),
            "planned": within(*self.planned),
            "draining": within((requested, drained or returned)),
            "faulty": within((self.fault, repaired)),
            "up": True,
        }
        return next(state for state, holds in tests.items() if holds)


def random_fleet(seed):
    random = Random(seed)
    members = [RandomHost(f"h{number}", random) for number in range(12)]
    cut = random.randrange(1, SPAN)
    return pytest.param(members, cut, marks=given(*(each.facts() for each in members)), id=str(seed))


@pytest.mark.parametrize(("members", "cut"), [random_fleet(seed) for seed in range(12)])
def test_states_match_each_second_and_causes_and_windows_add_up(case, members, cut):
    windows = ((0, SPAN), (0, cut), (cut, SPAN))
    results = [availability(case.ledger, case.during(since / 60, until / 60)) for since, until in windows]
    for window, result in zip(windows, results, strict=True):
        seconds = [(host.state(second), host.gpus) for host in members for second in range(*window)]
        counts = Counter(state for state, _ in seconds)
        assert result.host_seconds == {state: counts[state] for state in STATES}
        assert (result.gpu_seconds or dict.fromkeys(STATES, 0)) == {
            state: sum(gpus for own, gpus in seconds if own == state) for state in STATES
        }
        assert sum(result.down_seconds_by_cause.values()) == counts["down"]
    whole, first, second = results
    for cause, seconds in whole.down_seconds_by_cause.items():
        assert seconds == first.down_seconds_by_cause[cause] + second.down_seconds_by_cause[cause]
    time = whole.host_seconds
    assert sum(time.values()) == sum(host.service[1] - host.service[0] for host in members)
    measured = sum(time.values()) - time["planned"] - time["unknown"]
    assert whole.availability == pytest.approx(1 - time["down"] / measured)
    assert whole.usable_availability == pytest.approx(time["up"] / measured)


@given(hosts(), job(), xid(79, 50), covered(0, 200, "kernel", "h1"))
def test_jobs_and_logs_alone_leave_availability_unknown(case):
    result = availability(case.ledger, case.scope)
    assert (result.availability, result.outages, result.coverage) == (None, None, 0)
    assert result.host_seconds["up"] == 0


@given(fleet(), down(0, 6 * HOURS))
def test_time_beyond_the_data_is_unknown_and_not_up(case):
    result = availability(case.ledger, case.during(0, 4 * DAYS))
    assert (result.availability, result.coverage) == (0.75, 0.25)


@given(down(0, 10, origin="list"), down(90, 100, "h2", origin="list"))
def test_a_list_without_an_inventory_covers_its_first_to_last_record(case):
    assert availability(case.ledger, case.scope).availability == 0.9
    assert clusters_without_inventory(case.ledger, case.scope) == [case.cluster]


@given(
    fleet(pool="a"),
    hosts("h2", 2, pool="b"),
    down(0, 12 * HOURS),
    driver("550", -9),
    driver("570", 6 * HOURS),
)
def test_splits_and_gpu_weights(case):
    def split(by):
        return [(each.group, each.availability) for each in availability_by(case.ledger, case.scope, by)]

    assert availability(case.ledger, case.scope).gpu_availability == pytest.approx(0.6)
    assert split("pool") == [("a", 0.5), ("b", 1)]
    assert split("driver") == [("550", 0), ("570", pytest.approx(2 / 3)), ("unknown", 1)]


@given(fleet(), hosts("cpu[1-3]", 0), down(0, 12 * HOURS), down(0, 12 * HOURS, "cpu1"))
def test_hosts_without_gpus_are_left_out_unless_asked_for(case):
    assert availability(case.ledger, replace(case.scope, is_gpu_only=False)).availability == 0.75
    assert len(hosts_left_out(case.ledger, case.scope)) == 3
    gpu_only = availability(case.ledger, case.scope)
    assert (gpu_only.availability, gpu_only.hosts, gpu_only.outages) == (0.5, 1, 1)


@given(fleet(), hosts("h2", None))
def test_one_unknown_gpu_count_leaves_gpu_weighted_figures_unknown(case):
    result = availability(case.ledger, case.scope)
    assert (result.availability, result.gpu_availability) == (1, None)


# Day 30 is 1 April, which in Berlin began at 22:00 UTC.
@given(fleet("h[1-2]", days=40), down(29 * DAYS + 20 * HOURS, 30 * DAYS + 3 * HOURS))
def test_monthly_downtime_is_clipped_at_the_months_end_in_the_sites_zone(case):
    def hours(zone):
        rows = monthly_downtime(case.ledger, case.scope, ZoneInfo(zone))
        return [(each.month, each.host, each.down_seconds / 3600, each.outages) for each in rows]

    assert hours("UTC") == [
        *(("2026-03", "h1", 4, 1), ("2026-03", "h2", 0, 0), ("2026-04", "h1", 3, 1), ("2026-04", "h2", 0, 0))
    ]
    assert hours("Europe/Berlin")[::2] == [("2026-03", "h1", 2, 1), ("2026-04", "h1", 5, 1)]


@given(
    fleet("h[1-2]", days=40),
    driver("550", 0, "h[1-2]"),
    driver("570", 10 * DAYS),
    down(DAYS, DAYS + HOURS, "h[1-2]"),
    down(29 * DAYS + 20 * HOURS, 30 * DAYS + 3 * HOURS),
)
def test_monthly_downtime_splits_by_the_driver_of_the_time(case):
    rows = monthly_downtime_by(case.ledger, case.scope, ZoneInfo("UTC"), "driver")
    assert [
        (each.month, each.group, each.hosts, each.down_seconds / 3600, each.outages) for each in rows
    ] == [
        ("2026-03", "570", 1, 4, 1),
        ("2026-03", "550", 2, 2, 2),
        ("2026-04", "570", 1, 3, 1),
        ("2026-04", "550", 1, 0, 0),
    ]


@given(fleet())
def test_a_month_that_nothing_covers_has_unknown_downtime(case):
    rows = monthly_downtime(case.ledger, case.during(0, 40 * DAYS), ZoneInfo("UTC"))
    assert [(each.down_seconds, each.availability) for each in rows] == [(0, 1), (None, None)]
