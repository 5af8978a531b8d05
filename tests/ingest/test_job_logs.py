import json

import pytest

from gpuledger.ingest.sources.job_logs import LINES_KEPT_PER_KIND
from gpuledger.models.errors import Refusal
from tests.support import FIXTURES, at

CASES = json.loads((FIXTURES / "job_logs" / "expected.json").read_text())
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def test_each_case_is_decided_by_its_expected_signature(site):
    paths = [
        site.write(f"slurm-{number}.out", (FIXTURES / "job_logs" / name).read_bytes())
        for number, name in enumerate(CASES)
    ]
    site.ingest("job-logs", *paths)
    rows = site.rows("from landed.job_errors where cause != 'none' order by rank, line")
    for number, case in enumerate(CASES.values()):
        row = next(row for row in rows if row["job_id"] == str(number))
        found = {**row, "time": row["occurred_at"], **json.loads(row["details"] or "{}")}
        expected = {key: value for key, value in case["events"][0].items() if key not in ("pci", "exit_code")}
        assert {key: found[key] for key in expected} == expected


def test_the_job_comes_from_the_file_name(site):
    names = ["slurm-123.out", "slurm-24_2.out", "train-77.err", "slurm-9-gpu01.out"]
    site.ingest("job-logs", *(site.write(name, ECC) for name in names))
    assert site.tuples("select job_id from landed.job_errors order by 1") == [
        ("123",),
        ("24_2",),
        ("77",),
        ("9",),
    ]


@pytest.mark.parametrize("name", ["train.log", "rank-3.log", "run-2026-03-01.out"])
def test_a_name_that_does_not_tell_the_job_is_refused(site, name):
    with pytest.raises(Refusal, match="--job"):
        site.ingest("job-logs", site.write(name, ECC))


def test_a_flood_is_bounded_and_hides_no_later_error(site):
    flood = "".join(f"[rank{n}]: Watchdog caught collective operation timeout\n" for n in range(5000))
    bar = "\r 50%|#####     | 5/10" * 250_000
    site.ingest("job-logs", site.write("a.log", f"{flood}{bar}\r{ECC}\n"), job="5")
    assert site.tuples("select kind, count(*), min(line) from landed.job_errors group by 1 order by 1") == [
        ("collective_timeout", LINES_KEPT_PER_KIND, 1),
        ("cuda_ecc", 1, 5001),
    ]


def test_secrets_are_masked(site):
    secrets = [
        "HF_TOKEN=hunter2",
        "https://me:hunter2@example.org/x",
        "Authorization: Bearer hunter2hunter2",
        "{'api_key': 'a hunter2'}",
        "--password hunter2",
        "hf_hunter2hunter2hunter2",
        "/x?X-Amz-Signature=hunter2&a=1",
    ]
    site.ingest("job-logs", site.write("slurm-1.out", f"ValueError: {' '.join(secrets)}"))
    [(message,)] = site.tuples("select message from landed.job_errors")
    assert "hunter2" not in message
    assert message.count("***") == len(secrets)


def test_lines_before_a_requeue_are_dated_to_the_attempt_that_ended(site):
    requeue = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-02T01:00:00 DUE TO JOB REQUEUE ***"
    site.ingest("job-logs", site.write("slurm-1.out", f"{ECC}\n{requeue}\nKeyError: 'x'\n"))
    assert site.tuples("select kind, occurred_at from landed.job_errors order by line") == [
        ("cuda_ecc", at(hours=1)),
        ("requeued", at(hours=1)),
        ("python_error", None),
    ]
