"""A line with a wrong clock moves no other line, and stretches no coverage."""

import os
from datetime import UTC, datetime

import pytest

from tests.ingest.kernel.support import XID
from tests.ingest.slurm.support import reader_in

BOOT = "Linux version 6.8.0-45-generic (buildd@builder) #45-Ubuntu SMP"


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with reader_in(tmp_path_factory.mktemp("clocks")) as opened:
        yield opened


def read(reader, lines, written="2026-09-06", **options):
    """The days of the Xids and boots, and of the ends of the coverage."""
    file = reader.file("".join(f"{stamp} gpu01 kernel: {body}\n" for stamp, body in lines))
    os.utime(file.path, (datetime.fromisoformat(written).replace(tzinfo=UTC).timestamp(),) * 2)
    landing = reader.read("kernel", file.path, **options)
    days = reader.rows("kernel_lines", "line, strftime(occurred_at, '%Y-%m-%d')")
    edges = reader.rows("kernel_edges", "strftime(seen_at, '%Y-%m-%d')")
    return [day for _, day in days], [day for (day,) in edges], landing


@pytest.mark.parametrize("year", [2026, None])
@pytest.mark.parametrize("wrong", ["Jan  1", "Feb 11", "Apr 20", "Aug 20", "Oct 11", "Dec 31"])
def test_a_boot_on_any_wrong_day_leaves_the_xids_around_it_alone(reader, wrong, year):
    lines = [(f"{wrong} 17:20:03", BOOT), (f"{wrong} 17:20:04", "usb 1-1: new device")]
    days, edges, landing = read(
        reader, [("Sep  4 09:00:00", XID), *lines, ("Sep  5 09:00:00", XID)], year=year
    )
    assert (days, edges) == (["2026-09-04", None, "2026-09-05"], ["2026-09-04", "2026-09-05"])
    assert any("clock was wrong for a while from line 2" in notice for notice in landing.notices)


@pytest.mark.parametrize(("wrong", "year"), [("Oct 11", None), ("Feb 11", None), ("Jan  1", 2026)])
def test_a_log_may_end_before_the_clock_is_set(reader, wrong, year):
    days, _, _ = read(reader, [("Sep  4 09:00:00", XID), (f"{wrong} 00:00:03", BOOT)], year=year)
    assert days == ["2026-09-04", None]


def test_a_wrong_year_at_boot_does_not_stretch_the_coverage(reader):
    lines = [("2026-09-04T09:00:00Z", XID), ("2024-10-11T17:20:03Z", BOOT), ("2026-09-05T09:00:00Z", XID)]
    assert read(reader, lines)[:2] == (["2026-09-04", None, "2026-09-05"], ["2026-09-04", "2026-09-05"])


def test_boots_with_a_right_clock_keep_their_days_across_a_new_year(reader):
    stamps = [
        ("Oct  4", XID),
        ("Nov 20", BOOT),
        ("Dec 30", XID),
        ("Jan  1", BOOT),
        ("Jan  9", XID),
        ("May  2", BOOT),
    ]
    days, _, _ = read(reader, [(f"{day} 09:00:00", body) for day, body in stamps])
    assert days == ["2025-10-04", "2025-11-20", "2025-12-30", "2026-01-01", "2026-01-09", "2026-05-02"]


@pytest.mark.parametrize(("stray", "rejects"), [("2126-02-07", 1), ("2026-11-07", 0), ("1999-01-01", 0)])
def test_one_line_far_from_the_rest_does_not_stretch_the_coverage(reader, stray, rejects):
    lines = [(f"2026-03-{day:02}T09:00:00Z", "usb 1-1: new device") for day in range(1, 13)]
    lines.insert(0 if stray < "2026" else len(lines), (f"{stray}T06:28:16Z", XID))
    _, edges, landing = read(reader, lines, now=datetime(2026, 12, 1, tzinfo=UTC))
    assert (edges, len(landing.rejects)) == (["2026-03-01", "2026-03-12"], rejects)
