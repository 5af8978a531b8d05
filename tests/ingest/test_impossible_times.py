import json

import pytest

from gpuledger.models.ledger.tables.common import COVERAGE
from tests.ingest.k8s import objects
from tests.ingest.slurm.support import reader_in
from tests.support import at

NOW = at(days=10)
OUTAGES = "host,start,end,cause,reason\nok,2026-03-02,2026-03-03,hardware,\n"


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with reader_in(tmp_path_factory.mktemp("times")) as opened:
        yield opened


def rejects(landing):
    return [(reject["line"], reject["reason"]) for reject in landing.rejects]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("2036-03-04,2036-03-05,hardware,", "its start is in the future"),
        ("2026-04-04,,hardware,", "its start is in the future"),
        ("2062-03-04,2062-03-05,,fan", "its start is in the future"),
        ("1970-01-01,2026-03-05,planned,", "its start is before 1990"),
    ],
)
def test_an_impossible_outage_of_many_hosts_is_one_reject(reader, row, reason):
    landing = reader.read("outages", f"{OUTAGES}gpu[1-4],{row}\n", now=NOW)
    assert rejects(landing) == [(3, reason)]
    assert row[:10] in landing.rejects[0]["text"]
    assert reader.rows("node_records", "host") == [("ok",)]


@pytest.mark.parametrize(
    ("row", "remark"),
    [
        ("1996-06-01,1996-06-02,hardware,", None),
        ("2026-03-04,2026-09-01,hardware,RMA", None),
        ("2026-03-13 01:00,,hardware,", "start in the future"),
        ("2026-09-01,2026-09-02,,firmware", "start in the future"),
        ("2036-03-04,2036-03-05,planned,", "line 3, which ends in 2036"),
        ("2026-03-04,2062-03-05,hardware,", "line 3, which ends in 2062"),
    ],
)
def test_old_booked_and_wrongly_zoned_outages_are_kept(reader, row, remark):
    landing = reader.read("outages", f"{OUTAGES}gpu1,{row}\n", now=NOW)
    remarks = [notice for notice in landing.notices if notice.startswith("Records")]
    assert landing.rows_kept == 2
    assert remark in remarks[-1] if remark else not remarks


def test_a_check_from_the_future_is_rejected(reader):
    text = "host,time,result\na,2026-03-02 10:00,fail\na,2026-03-15 10:00,pass\n"
    assert rejects(reader.read("checks", text, now=NOW)) == [(3, "its time is in the future")]


def test_a_sample_from_the_future_joins_no_run(reader):
    stamps = [int(moment.timestamp()) for moment in (at(), at(days=3650))]
    text = "".join(f'DCGM_FI_DEV_XID_ERRORS{{Hostname="a",UUID="GPU-1"}} 0 {stamp}\n' for stamp in stamps)
    assert rejects(reader.read("metrics", text, now=NOW)) == [(2, "its time is in the future")]
    assert reader.rows("metric_runs", "distinct last_at") == [(at(),)]


def test_a_pod_from_the_future_does_not_date_its_listing(reader):
    pods = [objects.pod("a-0"), objects.pod("b-0", 60, host="h2")]
    pods.append(objects.pod("c-0", 0, objects.exited(0, 10**9)))
    landing = reader.read("k8s", json.dumps({"kind": "List", "items": pods}), now=NOW)
    assert rejects(landing) == [(1, "its time is in the future")]
    assert reader.rows("k8s_pods", "pod, listed_at") == [(f"team/{name}-0", at(minutes=1)) for name in "ab"]


def test_coverage_that_was_asked_for_ends_at_the_moment_of_loading(reader):
    options = reader.read("outages", OUTAGES, now=NOW).options
    with reader.afresh() as batch, batch.source("test", "test", options) as landing:
        landing.add(COVERAGE, [{"started_at": at(), "ended_at": at(days=99)}])
    assert reader.rows("coverage", "started_at, ended_at") == [(at(), NOW)]
