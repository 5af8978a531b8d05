import pytest

from tests.ingest.tables import parse, reasons, values
from tests.support import at, public_data

HEADER = "host,start,end,cause,reason\n"


@pytest.mark.parametrize(
    ("cell", "cause", "is_planned", "reason"),
    [
        ("hardware", "hardware", False, "why"),
        ("HW failure", "hardware", False, "why"),
        ("Firmware", "driver", False, "why"),
        ("unknown", "unknown", False, "why"),
        ("Scheduled maintenance", None, True, "why"),
        ("unplanned", None, False, "why"),
        ("", None, None, "why"),
        ("flood", None, None, "flood: why"),
    ],
)
def test_a_stated_cause_decides_and_any_other_is_left_to_the_reason_rules(cell, cause, is_planned, reason):
    found = values("outages", f"{HEADER}a,2026-03-02,,{cell},why", "cause", "is_planned", "reason")
    assert found == [(cause, is_planned, reason)]


def test_a_planned_column_outranks_the_cause():
    text = "host,start,end,cause,planned\na,2026-03-02,,firmware,yes\n"
    assert values("outages", text, "is_planned") == [(True,)]


@pytest.mark.parametrize("cell", ['"gpu[01,03]"', "gpu[01,03]", "gpu01 gpu03", "gpu01; gpu03"])
def test_a_host_cell_may_list_several_hosts(cell):
    assert values("outages", f"{HEADER}{cell},2026-03-02,,,", "host") == [("gpu01",), ("gpu03",)]


def test_an_outage_may_be_open_or_of_no_length_but_not_of_unknown_or_negative_length():
    ends = ["", "ongoing", "NULL", "2026-03-02", "2026-03-01", "unknown"]
    text = HEADER + "".join(f"a,2026-03-02,{end},,\n" for end in ends)
    assert values("outages", text, "ended_at") == [(None,), (None,), (None,), (at(),)]
    assert [line for line, _ in reasons("outages", text)] == [6, 7]


def test_one_date_column_serves_both_times_of_day():
    text = "host,date,start,end\na,2026-03-02,9:00,11:30\nb,2026-03-02,23:00,1:00\nc,2026-03-02,,\n"
    assert values("outages", text, "started_at", "ended_at") == [(at(hours=9), at(hours=11, minutes=30))]


def test_a_later_list_closes_an_open_outage_even_under_another_reason(site):
    opened = site.write("monday.csv", f"{HEADER}a,2026-03-02,,,looking into it\n")
    closed = site.write("friday.csv", f"{HEADER}a,2026-03-02,2026-03-06,hardware,GPU swapped\n")
    site.ingest("outages", closed, opened)
    assert site.tuples("select ended_at, cause from outages") == [(at(days=4), "hardware")]


@pytest.mark.parametrize(("name", "records", "hosts"), [("infinitehbd", 584, 400), ("lanl-19", 3284, 1024)])
def test_the_public_lists_are_read_whole(name, records, hosts):
    for kind, count in (("outages", records), ("hosts", hosts)):
        _, landing = parse(kind, (public_data(name) / f"{kind}.csv").read_bytes())
        assert (landing.records_read, landing.rows_kept, landing.records_rejected) == (count, count, 0)


@pytest.mark.parametrize(
    ("remark", "hours"),
    [("UTC", 10), ("UTC+2", 8), ("GMT-08:00", 18), ("UTC +0530", 4.5), ("Europe/Berlin", 9), ("local", 1)],
)
def test_a_zone_in_the_heading_outranks_the_option(remark, hours):
    text = f"host,Start ({remark}),end\na,2026-03-02 10:00,\n"
    assert values("outages", text, "started_at", timezone="Asia/Tokyo") == [(at(hours=hours),)]


def test_an_abbreviated_zone_in_a_heading_is_not_dropped_silently():
    (notice,) = parse("outages", "host,Start (PST),End (PST)\na,2026-03-02 10:00,2026-03-02 11:00\n")[
        1
    ].notices
    assert "(PST)" in notice and "read as UTC" in notice


@pytest.mark.parametrize("cell", ["gpu01-gpu04", "gpu01..04", "gpu01,02", "gpu01, 02, 03"])
def test_shorthand_for_several_hosts_adds_no_made_up_host(cell):
    text = f'{HEADER}"{cell}",2026-03-02,,,\nr1-n4,2026-03-02,,,\n'
    assert values("outages", text, "host") == [("r1-n4",)]
    assert "gpu[01-04,07]" in reasons("outages", text)[0][1]


def test_work_booked_ahead_does_not_make_the_future_known(site):
    rows = "a,2026-03-02,2026-03-03,hw,\nb,2026-03-04,2162-03-05,hw,\na,2190-01-01,2190-01-02,planned,\n"
    [landing] = site.ingest("outages", site.write("list.csv", HEADER + rows))
    assert "have begun: 1." in landing.notices[0]
    assert site.tuples("select last_at, covered_to from clusters") == [(at(days=2), at(days=2))]


@pytest.mark.parametrize(
    ("start", "end", "in_utc"),
    [
        ("02:50", "02:10", [("00:50", "01:10")]),
        ("02:10+01:00", "02:50", [("01:10", "01:50")]),
        ("02:10", "02:50", [("00:10", "00:50")]),
        ("02:50", "02:10+02:00", []),
        ("03:10", "02:50", []),
    ],
)
def test_an_end_in_the_hour_that_comes_twice_is_the_first_reading_that_fits(start, end, in_utc):
    text = f"{HEADER}a,2026-10-25 {start},2026-10-25 {end},,\nb,2026-03-02,,,\n"
    found = values("outages", text, "started_at", "ended_at", timezone="Europe/Berlin", now=at(days=300))
    assert [(f"{started:%H:%M}", f"{ended:%H:%M}") for started, ended in found[:-1]] == in_utc


def test_a_guess_between_the_two_passes_is_said_aloud():
    text = f"{HEADER}a,2026-10-25 01:00,2026-10-25 02:30,,\n"
    [notice] = parse("outages", text, timezone="Europe/Berlin", now=at(days=300))[1].notices
    assert "first pass" in notice
