import json
import re
from datetime import UTC, datetime

import pytest

from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources.slurm import controller_log, log_follower
from gpuledger.models.errors import Refusal
from tests.ingest.slurm.support import LOG, SACCT, hms

STAMP = r"(?m)^\[(2026-12-25)T(\S+)\.(\d+)\] (.*)"


def journal_entry(match):
    moment = datetime.fromisoformat(f"{match[1]}T{match[2]}.{match[3]}Z")
    micros = str(round(moment.timestamp() * 1e6))
    return json.dumps({"SYSLOG_IDENTIFIER": "slurmctld", "__REALTIME_TIMESTAMP": micros, "MESSAGE": match[4]})


def test_the_log_names_the_host_that_failed_each_job(reader):
    reader.read("slurmctld", LOG)
    assert reader.rows("job_notices", "kind, job_id, host") == [
        ("node_failure", "30", "gpu03"),
        ("node_failure", "37", "gpu05"),
        ("node_failure", "38", "gpu06"),
        ("node_failure", "4", "gpu04"),
        ("node_failure", "5", "gpu07"),
        ("preempted", "1", None),
        ("preempted", "7", None),
        ("prolog_failure", None, "gpu02"),
        ("prolog_failure", None, "gpu02"),
    ]
    [(cluster, subject, start, end)] = reader.rows("coverage", "cluster, subject, started_at, ended_at")
    assert (cluster, subject, start.microsecond, hms(end)) == ("lab", "drains", 222_000, "09:01:01")


@pytest.mark.parametrize(
    "envelope",
    [
        r"Dec 25 \2.\g<3>000 ctl slurmctld[812]: \4",
        r"\1T\2.\3+00:00 ctl slurmctld[812]: \4",
        r"Dec 25 \2 ctl slurmctld[812]: [\1T\2.\3] \4",
        r"<30>1 \1T\2.\3Z ctl slurmctld 812 - - \4",
        r"[\1T\2.\3+00:00] \4",
        "\x1b[0;1;31m" + r"\g<0>" + "\x1b[0m  ",
        journal_entry,
    ],
)
def test_syslog_and_the_journal_give_the_same_news(reader, envelope):
    reader.read("slurmctld", LOG)
    expected = reader.rows("slurm_node_reports"), reader.rows("job_notices"), reader.rows("coverage")
    text = re.sub(STAMP, envelope, LOG)
    assert controller_log.recognises(reader.file(text))
    reader.read("slurmctld", text, year=2026)
    assert (
        reader.rows("slurm_node_reports"),
        reader.rows("job_notices"),
        reader.rows("coverage"),
    ) == expected


def test_years_run_back_from_the_last_line(reader):
    lines = (f"{day} 12:00:00 ctl slurmctld[1]: node a returned to service\n" for day in ("Dec 31", "Jan  1"))
    reader.read("slurmctld", "".join(lines), year=2026)
    assert reader.rows("slurm_node_reports", "year(occurred_at)") == [(2025,), (2026,)]


def test_time_that_runs_backwards_is_in_the_repeated_hour(reader):
    lines = (f"[2026-10-25T02:{minute}:00.000] node a returned to service\n" for minute in ("50", "10"))
    reader.read("slurmctld", "".join(lines), timezone="Europe/Berlin")
    assert [hms(moment) for (moment,) in reader.rows("slurm_node_reports", "occurred_at")] == [
        "00:50:00",
        "01:10:00",
    ]


def test_words_inside_a_reason_are_not_news(reader):
    reason = "Killing JobId=4 on failed node b"
    reader.read("slurmctld", f"[2026-03-02T10:00:00] update_node: node a reason set to: {reason}\n")
    assert (reader.rows("slurm_node_reports", "host, reason"), reader.rows("job_notices")) == (
        [("a", reason)],
        [],
    )


@pytest.mark.parametrize(
    "text", [SACCT, "[2026-03-02T10:00:00.000] slurmd version 22.05.8 started\n", ""], ids=len
)
def test_another_file_covers_no_drains(reader, text):
    assert not controller_log.recognises(reader.file(text))
    with pytest.raises(Refusal, match="no dated line of slurmctld"):
        reader.read("slurmctld", text)


def test_following_waits_for_whole_lines_and_survives_rotation(reader, tmp_path):
    reader.read("slurmctld", LOG)
    expected = reader.rows("slurm_node_reports")
    path, now = tmp_path / "slurmctld.log", datetime(2000, 1, 1, tzinfo=UTC)
    in_a_line, rotation = LOG.index("fell off the bus"), LOG.index("[2026-12-25T09:00:00.445]")
    with reader.afresh() as batch:

        def follow():
            with batch.source("slurm", "slurm", ReadOptions(timezone="UTC")) as landing:
                log_follower.follow(path, landing, "log", "lab", now, now)
            return landing.records_read

        path.write_text(LOG[:in_a_line])
        assert (follow(), follow()) == (LOG[:in_a_line].count("\n"), 0)
        path.with_suffix(".log.1").write_text(LOG[:rotation])
        path.write_text(LOG[rotation:])
        follow()
    assert reader.rows("slurm_node_reports") == expected
    assert [tuple(map(hms, row)) for row in reader.rows("coverage", "started_at, ended_at")] == [
        ("08:59:16", "09:01:01")
    ]
