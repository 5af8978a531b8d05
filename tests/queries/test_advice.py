from datetime import datetime, timedelta

import pytest

from gpuledger.models.settings import Settings
from gpuledger.models.settings.advice import AdviceSettings, ProtectedRun
from gpuledger.queries.advice import advise
from gpuledger.queries.exclusions import exclusion_list
from gpuledger.queries.reliability.alerts import current_alerts
from gpuledger.queries.scope import Scope
from tests.queries.history import DAYS, drain
from tests.queries.test_health import FLEET, TRACK_RECORD, warned
from tests.support import Site, at
from tests.support.troubles import change, event, fleet, job, lost_gpu, numbered, outage, watched

NOW = at(40)
HOUR = timedelta(hours=1)


def remap(host, moment):
    return event(host, moment, code=63)


def hot(host, moment):
    return event(host, moment, "thermal_throttle")


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    """Remaps came true 5 times in 10, after 20 hours; heat once in 10. A drain takes 6 hours."""
    past = []
    for day, host in enumerate(numbered(10, "old"), 1):
        past += [remap(host, at(day)), hot(host, at(day + 15))]
        past += (
            lost_gpu(host, at(day, 20)) if day <= 5 else lost_gpu(host, at(day + 15, 30)) if day == 6 else []
        )
    past += [job("slow", ["old10"], at(30), at(31)), change("old10", at(30, 18), "drain", "maintenance")]
    past += [change("old10", at(32), "up")]
    past += [
        job(f"p{day}", ["old09"], at(day), at(day, 1), "PREEMPTED", partition="spot") for day in range(33, 38)
    ]
    busy = ["early", "late", "warm", "draining", "booked", "spot"]
    limits = {"time_limit_seconds": 3 * 86400}
    facts = [
        *fleet([*numbered(10, "old"), *busy, "idle", "broken", "mended", "lapsed"], pool="train"),
        *fleet(numbered(4, "part"), pool="shared"),
        *watched(at(), NOW, "state", "jobs", "drains"),
        *past,
        *(job(host, [host], at(39), partition=host, **limits) for host in busy),
        *(job(host, [host], at(39), gpus=5) for host in numbered(4, "part")),
        remap("early", NOW - 2 * HOUR),
        *(remap(host, NOW - 15 * HOUR) for host in ("late", "idle", "draining", "mended")),
        remap("lapsed", NOW - 49 * HOUR),
        hot("warm", NOW - HOUR),
        change("draining", NOW - HOUR, "drain", "ticket 1"),
        outage("mended", NOW - 5 * HOUR, NOW - 4 * HOUR, "maintenance"),
        event("broken", NOW - HOUR),
    ]
    with Site(tmp_path_factory.mktemp("site")).land(*facts).open() as ledger:
        yield ledger


def flags(ledger, now=None, **settings):
    return {flag.host: flag for flag in advise(ledger, Scope(until=now), AdviceSettings(**settings)).flags}


def test_a_warning_is_a_ticket_until_a_drain_would_only_just_finish(ledger):
    assert {host: (flag.action, flag.drain_by) for host, flag in flags(ledger).items()} == {
        "broken": ("drain now", NOW - HOUR),
        "late": ("drain now", NOW - HOUR),
        "idle": ("ticket", NOW + 5 * HOUR),
        "early": ("ticket", NOW + 12 * HOUR),
        "warm": ("ticket", None),
        "draining": ("already draining", None),
    }


def test_a_protected_run_makes_a_weak_warning_worth_a_drain_only_while_it_is_open(ledger):
    def action(hours, **more):
        flag = flags(ledger, protected_run=[{"starts_at": NOW + hours * HOUR, **more}])["warm"]
        return flag.action, flag.drain_by

    assert action(6) == ("drain now", NOW)
    assert action(20) == ("ticket", NOW + 14 * HOUR)
    assert action(60) == action(6, pool="shared") == ("ticket", None)


def test_a_flag_is_a_ticket_then_a_page_and_is_drained_only_if_nobody_has_acted(site):
    """The host is idle and its warning comes true after 2 hours."""
    site.land(*FLEET, *TRACK_RECORD, *warned(39 * DAYS, "h[10-12]"), *drain(39 * DAYS + 90, on="h11"))

    def state(minutes):
        now = at(39, minutes=minutes)
        listing = exclusion_list(ledger, Scope(until=now), Settings())
        alerts = {each.host: each for each in current_alerts(ledger, Settings(), now).firing}
        return flags(ledger, now)["h10"].stage, alerts["h10"], listing

    with site.open() as ledger:
        stages, alerts, listings = zip(*map(state, (59, 60, 109, 110)), strict=True)
    assert stages == ("ticket", "page", "page", "drain")
    assert [each.severity for each in alerts] == ["warning", "critical", "critical", "critical"]
    assert "listed for a drain at 2026-04-10 01:50" in alerts[1].summary
    assert [[entry.host for entry in each.hosts] for each in listings] == [[], [], [], ["h10"]]
    assert [(each.host, each.why) for each in listings[-1].left_out] == [("h12", "cap")]


def test_a_host_stays_out_once_a_recurring_run_has_begun(ledger):
    nightly = [{"at": "22:00", "timezone": "Asia/Tokyo"}]
    before, after = (flags(ledger, NOW + hours * HOUR, protected_run=nightly)["warm"] for hours in (0, 14))
    assert (before.stage, before.drain_by) == ("ticket", NOW + 7 * HOUR)
    assert (after.stage, after.drain_by) == ("drain", NOW + 7 * HOUR)


@pytest.mark.parametrize(
    ("booking", "after", "start"),
    [
        ({"at": "22:00"}, "2026-03-28T12:00Z", "2026-03-28T21:00Z"),
        ({"at": "22:00"}, "2026-03-28T21:01Z", "2026-03-29T20:00Z"),
        ({"at": "02:30"}, "2026-03-28T12:00Z", "2026-03-29T00:30Z"),
        ({"at": "02:30"}, "2026-10-24T12:00Z", "2026-10-25T00:30Z"),
        ({"at": "02:30"}, "2026-10-25T00:31Z", "2026-10-26T01:30Z"),
        ({"at": "00:30", "days": ["mon"]}, "2026-03-01T23:00Z", "2026-03-01T23:30Z"),
        ({"at": "00:30", "days": ["mon"]}, "2026-03-01T23:31Z", "2026-03-08T23:30Z"),
    ],
)
def test_a_recurring_run_follows_the_local_clock(booking, after, start):
    run = ProtectedRun(**booking, timezone="Europe/Berlin")
    assert run.next_start(datetime.fromisoformat(after)) == datetime.fromisoformat(start)


@pytest.mark.parametrize(
    "booking",
    [{}, {"at": "22:00"}, {"at": 22, "timezone": "UTC"}, {"starts_at": NOW, "days": ["mon"]}],
)
def test_a_run_whose_start_is_ambiguous_is_refused(booking):
    with pytest.raises(ValueError, match=r"`at`|at = "):
        ProtectedRun(**booking)


def test_without_a_record_the_precision_is_unknown_and_later_outcomes_are_not_used(ledger):
    flag = flags(ledger, at(2, 1))["old02"]
    assert (flag.action, flag.precision, flag.drain_seconds) == ("ticket", None, 0)


def test_a_move_pays_when_staying_is_expected_to_lose_more(ledger):
    moves = {move.job_id: move for move in advise(ledger, Scope(), AdviceSettings()).moves}
    assert {name: (move.trigger, move.pays) for name, move in moves.items()} == {
        "warm": ("throttling", True),
        "spot": ("preemption", True),
        **dict.fromkeys(("early", "late", "draining"), ("failure trend", True)),
    }
    assert moves["warm"].stay_seconds == pytest.approx(0.2 * 2 * 86400)


def test_maintenance_matters_only_to_jobs_that_may_run_into_it(ledger):
    def costs(days):
        settings = AdviceSettings(maintenance=[{"starts_at": at(days), "pool": "train"}])
        return [
            each.stay_seconds for each in advise(ledger, Scope(), settings).moves if each.job_id == "booked"
        ]

    assert (costs(39), costs(41), costs(43)) == ([], [40 * 60], [])


def test_slow_checkpoints_make_only_the_throttled_job_worth_moving(ledger):
    moves = advise(ledger, Scope(), AdviceSettings(checkpoint_write="45m")).moves
    assert [move.job_id for move in moves if move.pays] == ["warm"]


def test_free_gpus_on_busy_hosts_are_scattered(ledger):
    shared, train = advise(ledger, Scope(), AdviceSettings()).scatter
    assert (shared.free_gpus, shared.free_hosts, shared.hosts_if_packed) == (12, 0, 1)
    assert (shared.blocks_whole_host_jobs, train.blocks_whole_host_jobs) == (True, False)


def test_free_gpus_are_unknown_once_the_jobs_are(ledger):
    assert advise(ledger, Scope(until=at(41)), AdviceSettings()).scatter == []
