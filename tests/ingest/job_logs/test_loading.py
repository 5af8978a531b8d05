import json

import pytest

from gpuledger.ingest.sources.job_logs.rows import LINES_KEPT_PER_KIND
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.signatures import SiteSignature
from tests.ingest.job_logs.support import ECC, LIMIT, rows_of, steps
from tests.ingest.k8s import objects
from tests.support import FIXTURES, Site, at

pytestmark = pytest.mark.slow

CASES = json.loads((FIXTURES / "job_logs" / "expected.json").read_text())
FLUX = """
[[signature]]
pattern = 'flux (?P<suspect>n[0-9]+) is offline'
cause = 'hardware'
meaning = 'No flux.'
"""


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
    jobs = {
        "slurm-123.out": "123",
        "slurm-24_2.out": "24_2",
        "train-77.err": "77",
        "slurm-9-gpu01.out": "9",
        "llama3-8b-1001.out": "1001",
        "llama-3-1002.out": "1002",
        "sweep_3_1003.out": "1003",
        "gpt2_1004_7.err": "1004_7",
        "5_12.out": "5_12",
    }
    site.ingest("job-logs", *(site.write(name, ECC) for name in jobs))
    found = site.tuples("select parse_filename(source), job_id from landed.job_errors")
    assert dict(found) == jobs


@pytest.mark.parametrize(
    "name", ["train.log", "rank-3.log", "run-2026-03-01.out", "run_2026_10_12.out", "train-1001-0.out"]
)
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


def errors(site):
    return site.tuples("select kind, cause, rank, line, message from landed.job_errors order by all")


@pytest.mark.parametrize("more", [steps(150), f"{steps(30)}\n{LIMIT}", " and more"])
def test_a_grown_log_gives_what_one_load_of_it_gives(site, more):
    start = "KeyError: 'a'" + ("" if more.startswith(" ") else "\n")
    site.ingest("job-logs", site.write("slurm-1.out", start))
    site.ingest("job-logs", path := site.write("slurm-1.out", start + more))
    (fresh := Site(site.root / "fresh")).ingest("job-logs", path)
    assert errors(site) == errors(fresh)


def test_a_log_read_with_other_signatures_loses_its_earlier_rows(site):
    path = site.write("slurm-1.out", "the flux is offline\n")
    site.ingest("job-logs", site.write("slurm-2.out", ECC))
    for cause in ("user", "driver"):
        site.ingest("job-logs", path, signatures=(SiteSignature(pattern="flux", cause=cause),))
        assert site.tuples("select cause from job_errors where job_id = '1'") == [(cause,)]
    site.ingest("job-logs", path)
    assert site.tuples("select job_id from job_errors") == [("2",)]


def test_a_signature_of_the_site_outranks_ours_and_can_silence_a_line(tmp_path):
    own = (
        SiteSignature(pattern="(?i)ПОТОК (?P<unit>\\d+)", cause="scheduler", kind="flux"),
        SiteSignature(pattern="^self-test: ", cause="none"),
    )
    rows = rows_of(tmp_path, f"self-test: {ECC}", "torch.OutOfMemoryError: a", "WARNING Поток 3", own=own)
    assert [(row["kind"], row["cause"]) for row in rows] == [
        ("flux", "scheduler"),
        ("gpu_oom", "user"),
        ("site", "none"),
    ]
    assert json.loads(rows[0]["details"]) == {"unit": 3}


def test_a_signature_of_the_site_neither_backtracks_nor_keeps_a_secret(tmp_path):
    own = (SiteSignature(pattern="flux (a+)+ token=(?P<key>\\S+)", cause="user"),)
    [row] = rows_of(tmp_path, "flux " + "a" * 500 + "! token=x", "flux aa token=hunter2", own=own)
    assert (row["message"], row["details"]) == ("flux aa token=***", None)


def test_sync_and_auto_follow_the_signatures_in_the_settings(site):
    query = "select meaning, suspect from job_errors"
    files = "[[files]]\npaths = ['train-7.out']\n"
    site.write("train-7.out", "flux n2 is offline\n")
    for signature, rows in ((FLUX, [("No flux", "n2")]), ("", [])):
        site.write("gpuledger.toml", files + signature)
        site.run("sync").check_returncode()
        assert site.tuples(query) == rows
    site.write("gpuledger.toml", FLUX)
    site.run("ingest", "auto", "train-7.out").check_returncode()
    assert site.tuples(query) == [("No flux", "n2")]


def test_the_last_words_of_a_pod_are_read_like_any_output(site):
    state = objects.exited(0, 600, code=1)
    state["terminated"]["message"] = "KeyError: 'a'\nflux is offline, token=hunter2"
    path = site.write("pods.json", objects.stream([objects.pod("train-0", 0, state, host="n1", gpus=1)]))
    query = "select kind, suspect, message from landed.job_errors order by rank"
    site.ingest("k8s", path, signatures=(SiteSignature(pattern="flux", cause="hardware"),))
    assert site.tuples(query)[0] == ("site", "n1", "flux is offline, token=***")
    site.ingest("k8s", path)
    assert site.tuples(query) == [("python_error", None, "KeyError: 'a'")]
