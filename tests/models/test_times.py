from datetime import UTC, datetime

import pytest

from gpuledger.models.errors import Refusal
from gpuledger.models.text.times import AmbiguousDate, date_order_of, parse_time, zone_named


def berlin():
    return zone_named("Europe/Berlin")


def no_zone():
    raise AssertionError("the zone was asked for")


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14 14:30",
        "2026/3/14 14:30:00",
        "14.03.2026 14:30",
        "14/03/26 14:30",
        "3/14/2026 2:30 PM",
        "Sat Mar 14 14:30:00 2026",
        "14-Mar-26 14:30",
        "March 14th, 2026 at 2:30pm",
        "2026年3月14日 14:30",
        "202603141430",
        "46095.6041666667",
        "46095,6041666667",
    ],
)
def test_a_time_without_a_zone_takes_the_given_one(text):
    assert parse_time(text, berlin) == datetime(2026, 3, 14, 13, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T13:30:00Z",
        "2026-03-14 19:00:00+0530",
        "2026-03-14 13:30:00 UTC",
        "2026-03-14 13:30:00 +0000 UTC",
        "Sat, 14 Mar 2026 08:30:00 -0500",
        "1773495000",
        "1773495000000",
    ],
)
def test_a_time_with_a_zone_never_asks_for_one(text):
    assert parse_time(text, no_zone) == datetime(2026, 3, 14, 13, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "14:30",
        "Mar 14",
        "2026-02-30",
        "2026-03-14 13:00 am",
        "2026-03-14 10:00 CST",
        "0001-01-01",
        "1.77E+09",
    ],
)
def test_what_is_no_whole_time_is_an_error(text):
    with pytest.raises(ValueError, match="not a date and time"):
        parse_time(text, berlin)


def test_twelve_am_is_midnight_and_ninety_nine_is_last_century():
    assert parse_time("12/31/99 12:05 AM", lambda: UTC) == datetime(1999, 12, 31, 0, 5, tzinfo=UTC)


def test_an_hour_that_the_clocks_passed_twice_is_the_first():
    assert parse_time("2026-10-25 02:30", berlin) == datetime(2026, 10, 25, 0, 30, tzinfo=UTC)


def test_day_and_month_are_never_guessed():
    with pytest.raises(AmbiguousDate):
        parse_time("01/02/2026 12:00", berlin)
    assert parse_time("01/02/2026 12:00", berlin, "dmy").month == 2
    assert parse_time("01/02/2026 12:00", berlin, "mdy").month == 1


def test_one_clear_date_settles_the_order_and_two_that_disagree_are_an_error():
    assert date_order_of(["01/02/2026", "2026-03-25"]) is None
    assert date_order_of(["01/02/2026", "Wed 25/03/2026"]) == "dmy"
    assert date_order_of(["01.02.2026", "03.25.2026"]) == "mdy"
    for texts, given in ((["25/03/2026", "03/25/2026"], None), (["25/03/2026"], "mdy")):
        with pytest.raises(AmbiguousDate):
            date_order_of(texts, given)


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "../etc", "Europe"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(Refusal, match="not a time zone"):
        zone_named(name)
