import gzip
import os
from datetime import UTC, datetime

from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.ingest.io import files
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources.kernel import scan
from tests.ingest.kernel.support import UUID, XID
from tests.support import at

EVENTS = "select host, occurred_at, code, message from events order by all"


def line(second, body=XID, host="n1"):
    return f"{at(seconds=second).isoformat()} {host} kernel: {body}\n"


def test_a_log_that_grows_and_is_rotated_is_read_from_where_it_stopped(site):
    whole = line(0) + line(1) + line(1) + line(2)
    cuts = [whole.rindex("79,") + 1, whole.rindex("fallen")]
    landings = site.ingest("kernel", site.write("kern.log", whole[: cuts[0]]))
    assert [code for _, _, code, _ in site.tuples(EVENTS)] == [79] * 3
    landings += site.ingest("kernel", site.write("kern.log", whole[: cuts[1]]))
    rotated = site.write("kern.log.1.gz", gzip.compress((whole + line(3)).encode()))
    landings += site.ingest(
        "kernel", rotated, site.write("kern.log", line(4)), site.write("copy", whole + line(3))
    )
    assert [landing.records_read for landing in landings] == [4, 0, 1, 1, 0]
    assert site.tuples(EVENTS) == [("n1", at(seconds=second), 79, XID) for second in (0, 1, 1, 2, 3, 4)]


def test_other_options_replace_what_was_read(site):
    path = site.write("dmesg", f"[60.000000] {XID}\n{XID.replace('79', '48')}\n")
    site.ingest("kernel", path)
    site.ingest("kernel", path, host="typo", boot_time=at(hours=5))
    site.ingest("kernel", path, host="n1", boot_time=at())
    site.ingest("kernel", path)
    assert [row[:3] for row in site.tuples(EVENTS)] == [("n1", at(minutes=1), 79), ("n1", None, 48)]
    assert site.tuples("select host, started_at from coverage") == [("n1", at(minutes=1))]
    assert site.tuples("select host from hosts") == [("n1",)]


def test_a_log_that_grows_by_one_stray_line_covers_no_more(site):
    lines = "".join(map(line, range(12)))
    site.ingest("kernel", site.write("kern.log", lines))
    site.ingest("kernel", site.write("kern.log", lines + line(200 * 86400)))
    ends = "select ended_at, last_at from coverage join clusters using (cluster)"
    assert site.tuples(ends) == [(at(seconds=11), at(seconds=11))]


def test_the_same_text_from_two_hosts_is_two_logs(site):
    with updating(site.folder, site.settings) as batch:
        for host in ("n1", "n2"):
            land_files(batch, "kernel", [str(site.write(host, f"{XID}\n"))], ReadOptions(host=host))
    assert site.tuples("select host from events order by 1") == [("n1",), ("n2",)]


def test_the_year_comes_from_the_files_date_until_one_is_given(site):
    path = site.write("kern.log", f"Dec 31 12:00:00 n1 kernel: {XID}\n")
    os.utime(path, (at().timestamp(),) * 2)
    site.ingest("kernel", path)
    assert site.tuples("select occurred_at from events") == [(datetime(2025, 12, 31, 12, tzinfo=UTC),)]
    site.ingest("kernel", path, year=2023)
    assert site.tuples("select occurred_at from events") == [(datetime(2023, 12, 31, 12, tzinfo=UTC),)]


def test_a_log_that_grows_goes_on_from_the_year_that_was_given(site):
    lines = [f"{day} 12:00:00 n1 kernel: {XID}\n" for day in ("Dec 30", "Dec 31", "Jan  1", "Jan  2")]
    years = "select year(occurred_at) from events order by line"
    site.ingest("kernel", site.write("kern.log", "".join(lines[:2])), year=2023)
    for count, zone in ((3, "UTC"), (3, "Asia/Tokyo"), (4, "UTC")):
        [landing] = site.ingest("kernel", site.write("kern.log", "".join(lines[:count])), timezone=zone)
        assert site.tuples(years) == [(2023,), (2023,), (2024,), (2024,)][:count]
        assert not any("forget" in notice for notice in landing.notices)


def test_a_log_of_many_blocks_resumes_with_its_line_numbers_names_and_coverage(site, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(scan, "CONTEXT_LINES", 10)
    quiet = [line(second, "usb") for second in range(2000)]
    quiet[0] = line(0, f"NVRM: GPU at PCI:0000:3b:00: {UUID}1")
    quiet[700], quiet[1700] = line(700), line(1700)
    site.ingest("kernel", site.write("syslog", "".join(quiet[:1500])))
    site.ingest("kernel", site.write("syslog", "".join(quiet)))
    assert site.tuples("select line, gpu_uuid from events order by 1") == [
        (701, f"{UUID}1"),
        (1701, f"{UUID}1"),
    ]
    assert site.tuples("select started_at, ended_at from coverage") == [(at(), at(seconds=1999))]


def test_a_pipe_with_no_year_is_not_dated_by_the_import(site):
    result = site.run("ingest", "kernel", "-", stdin=f"Mar  2 12:00:00 n1 kernel: {XID}\n")
    assert "no date: 1" in result.stderr
    assert site.tuples("select host, occurred_at from events") == [("n1", None)]
