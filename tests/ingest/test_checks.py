import json

import pytest

from gpuledger.models.errors import Refusal
from tests.ingest.tables import is_recognised, parse, reasons, values
from tests.support import at

CSV = """host,time,check,result,message
gpu01,2026-03-02T00:00:00Z,gemm,PASS,
gpu02,2026-03-02T01:00:00Z,nccl,fail,slow
"""
OBJECTS = [
    {"node": "gpu01", "ts": at().timestamp(), "test": "gemm", "passed": True, "tflops": 612.5},
    {"Host": "gpu02", "timestamp": at(hours=1).isoformat(), "check": "nccl", "rc": 2, "error": "slow"},
]
JSON_LINES = "\n".join(map(json.dumps, OBJECTS))


def test_a_result_becomes_an_event(site):
    site.ingest("checks", site.write("checks.csv", CSV))
    assert site.tuples("select host, occurred_at, kind, severity, message from events order by host") == [
        ("gpu01", at(), "check", "passed", "gemm passed"),
        ("gpu02", at(hours=1), "check", "failed", "nccl failed: slow"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        JSON_LINES,
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
        "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    ],
)
def test_json_in_any_wrapping_gives_the_same_events_as_csv(text):
    assert parse("checks", text)[0] == parse("checks", CSV)[0]
    assert is_recognised("checks", text)


def test_a_broken_line_or_a_skipped_check_is_rejected_and_never_a_pass():
    skipped = json.dumps({"host": "a", "time": "2026-03-02", "status": "skipped", "exit_code": 0})
    text = f'{JSON_LINES}\n{{"host": "a", "ti\n{skipped}\n{{"host": "a"}}\n'
    assert sorted(line for line, _ in reasons("checks", text)) == [3, 4, 5]


def test_a_result_of_zero_needs_to_be_told_what_it_means():
    text = "host,time,result\na,2026-03-02,0\n"
    with pytest.raises(Refusal, match="could mean either"):
        parse("checks", text)
    assert values("checks", text, "severity", columns={"passed": "result"}) == [("failed",)]
    assert values("checks", text, "severity", columns={"exit_code": "result"}) == [("passed",)]


def test_a_check_may_name_its_gpu_or_several_hosts_or_take_the_host_option():
    text = "date,time,result,gpu,pci\n2026-03-02,1:00,fail,GPU-ab12,00000000:3B:00.0\n"
    found = values("checks", text, "host", "occurred_at", "gpu_uuid", "pci", host="a")
    assert found == [("a", at(hours=1), "GPU-ab12", "0000:3b:00")]
    text = json.dumps({"hosts": ["a", "b"], "time": "2026-03-02", "ok": False})
    assert values("checks", text, "host") == [("a",), ("b",)]


def test_logs_and_outage_lists_with_a_status_are_not_taken_for_checks():
    assert is_recognised("checks", CSV)
    assert not is_recognised("checks", '{"host": "a", "time": "2026-03-02", "message": "NVRM: Xid"}')
    assert not is_recognised("checks", "host,start time,end time,status\na,2026-03-02,2026-03-03,closed\n")


def test_a_status_of_ok_does_not_hide_a_failed_verdict():
    text = "host,time,status,passed\na,2026-03-02,ok,false\na,2026-03-03,ok,0\na,2026-03-04,ok,true\n"
    assert values("checks", text, "severity") == [("failed",), ("failed",), ("passed",)]


@pytest.mark.parametrize(
    ("columns", "cells", "details"),
    [
        ("value;unit;model", "pass;612.5;TFLOPS;H100", {"value": 612.5, "unit": "TFLOPS", "model": "H100"}),
        ("value", "pass;612,5 GB/s", {"value": 612.5, "unit": "GB/s"}),
        ("Bandwidth (GB/s)", "pass;48", {"value": 48, "unit": "GB/s"}),
        ("value;unit", "pass;12;ms", {}),
        ("value;unit", "pass;1.8;s/step", {}),
        ("value", "pass;1,234", {}),
        ("value", "pass;inf", {}),
        ("value", "fail;junk", {}),
        ("value", "Timed out;", {"is_timeout": True}),
    ],
)
def test_only_a_plain_speed_is_kept_and_no_value_costs_the_verdict(columns, cells, details):
    [(found,)] = values("checks", f"host;time;result;{columns}\na;2026-03-02;{cells}\n", "details")
    assert json.loads(found) == {"check": "check", **details}
