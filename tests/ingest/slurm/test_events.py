import json
from datetime import UTC, datetime

import pytest

from gpuledger.ingest.sources.slurm import events
from gpuledger.models.errors import Refusal
from tests.ingest.slurm.support import EVENTS, LOG, SACCT, SLURM, hms

HEADER = "NodeName|TimeStart|TimeEnd|Duration|State|StateRaw|Reason|Cluster Nodes\n"
OLD_CLUSTER_ROW = "|2025-01-01T00:00:00|Unknown|431-00:00:00||0|Cluster Registered TRES|gpu[01-02]\n"
MARCH = (
    "gpu01|2025-11-01T00:00:00|Unknown|127-00:00:00|DRAIN|514|RMA|\n"
    "gpu02|2026-03-02T10:00:00|2026-03-02T10:30:00|00:30:00|DOWN|1|PSU|\n"
)


def march(day, hour=0):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def coverage(reader):
    return reader.rows("coverage", "started_at, ended_at")


def test_the_capture_is_covered_from_registration_until_it_was_taken(reader):
    reader.read("slurm-events", EVENTS)
    assert [tuple(map(hms, row)) for row in coverage(reader)] == [("08:59:16", "09:02:06")]


def test_the_raw_state_shows_a_down_node_behind_its_drain(reader):
    reader.read("slurm-events", EVENTS)
    assert reader.rows("slurm_node_events", "reason, state, is_planned", "host >= 'gpu07'") == [
        ("Not responding", "down", None),
        ("awaiting RMA", "drained", None),
        ("bad HBM", "down", None),
        ("bad HBM", "drained", None),
        ("driver upgrade : reboot issued", "reboot", None),
        ("expected to fail", "drained", None),
        ("firmware flash", "down", True),
    ]


def test_fixed_width_gives_the_same_spans(reader):
    columns = "host, started_at, ended_at, is_planned, reason"
    reader.read("slurm-events", EVENTS)
    expected = reader.rows("slurm_node_events", columns)
    landing = reader.read("slurm-events", SLURM / "event_default.txt")
    assert reader.rows("slurm_node_events", columns) == expected
    assert "does not list the cluster's nodes" in landing.notices[-1]


def test_odd_reasons_arrive_whole(reader):
    reader.read("slurm-events", SLURM / "event_odd_reasons_parsable2.txt")
    reasons = dict(reader.rows("slurm_node_events", "host, reason"))
    assert (reasons["gpu01"], reasons["gpu05"], reasons["gpu07"]) == ("a|b", 'ends "q', "trailing\\")


@pytest.mark.parametrize(("word", "raw"), [("IDLE~", 4098), ("FUTR", 6), ("DRAIN$", 33282)])
def test_power_saving_future_and_maintenance_are_planned(reader, word, raw):
    rows = (f"{host}|1772445600|1772449200||{word}|{number}|x|\n" for host, number in (("a", raw), ("b", "")))
    reader.read("slurm-events", HEADER + "".join(rows))
    assert reader.rows("slurm_node_events", "is_planned") == [(True,), (True,)]


def test_time_before_the_query_is_not_covered_by_old_open_rows(reader):
    landing = reader.read("slurm-events", HEADER + OLD_CLUSTER_ROW + MARCH)
    assert coverage(reader) == [(march(2, 10), march(8))]
    assert "known from 2026-03-02 10:00:00 to 2026-03-08" in landing.notices[0]


def test_a_stated_span_is_taken_but_not_past_the_dump(reader):
    landing = reader.read("slurm-events", HEADER + OLD_CLUSTER_ROW + MARCH, since=march(1), until=march(20))
    assert (coverage(reader), landing.notices) == ([(march(1), march(8))], [])


def test_time_without_a_controller_is_not_covered(reader):
    away = "|2026-03-03T00:00:00|2026-03-04T00:00:00|1-00:00:00|DOWN|1|slurmctld disconnect|\n"
    reader.read("slurm-events", HEADER + OLD_CLUSTER_ROW + away, since=march(1))
    assert coverage(reader) == [(march(1), march(3)), (march(4), march(8))]


def test_a_node_row_that_lost_its_name_is_rejected(reader):
    landing = reader.read("slurm-events", HEADER + OLD_CLUSTER_ROW + MARCH.replace("gpu02", ""))
    assert [each["reason"] for each in landing.rejects] == ["it has a State but no NodeName"]


def test_only_maintenance_reservations_count_and_only_up_to_their_saving(reader):
    text = (
        "Name|TimeStart|TimeEnd|Flags|NodeName\n"
        "fw|2026-03-02T00:00:00|2027-03-02T00:00:00|MAINT,SPEC_NODES|gpu[01-02]\n"
        "class|2026-03-02T00:00:00|2026-03-03T00:00:00|SPEC_NODES|gpu03\n"
        "later|2026-04-02T00:00:00|2026-04-03T00:00:00|MAINT|gpu04\n"
    )
    listing = "ReservationName=fw StartTime=2026-03-02T00:00:00 EndTime=2027-03-02T00:00:00\n"
    for form in (text, listing + "   Nodes=gpu[01-02] NodeCnt=2 Flags=MAINT,SPEC_NODES\n"):
        assert events.recognises(reader.file(form))
        reader.read("slurm-events", form, until=march(5))
        assert reader.rows("node_records", "host, origin, is_planned, ended_at, reason") == [
            (host, "reservation", True, march(5), "maintenance reservation fw") for host in ("gpu01", "gpu02")
        ]


@pytest.mark.parametrize(
    ("name", "idle_one"),
    [("scontrol_show_node.txt", "drained"), ("sinfo.json", "drained"), ("sinfo_R_long.txt", "drain")],
)
def test_listings_give_the_open_drain_requests(reader, name, idle_one):
    assert events.recognises(reader.file(SLURM / name))
    reader.read("slurm-events", SLURM / name)
    assert reader.rows("slurm_node_reports", "host, strftime(occurred_at, '%X'), action, reason") == [
        ("gpu06", "09:01:00", "drain", "Xid 94 contained ECC"),
        ("gpu08", "09:01:00", idle_one, "awaiting RMA"),
    ]


def test_grouped_sinfo_json_names_each_node(reader):
    group = {
        "node": {"state": ["MIXED", "DRAIN"]},
        "nodes": {"nodes": ["a1", "a2"]},
        "reason": {"description": "ECC", "time": 1772445600},
    }
    sleeping = group | {"node": {"state": ["IDLE", "POWERED_DOWN"]}, "nodes": {"nodes": ["a3"]}}
    reader.read("slurm-events", json.dumps({"sinfo": [group, sleeping]}))
    assert reader.rows("slurm_node_reports", "host, action") == [("a1", "drain"), ("a2", "drain")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "a|08:59:40|08:59:45||DOWN|1|x|\n", "relative.*sacctmgr -P show event"),
        ("NodeName|State|Reason\na|DOWN|x\n", "no Start or End column"),
        ("Name|TimeStart|TimeEnd|UnusedWall\n", "sacctmgr -P show reservation"),
        (SACCT, "not Slurm's list of events"),
    ],
    ids=lambda value: value[:20],
)
def test_a_form_that_cannot_answer_is_refused(reader, text, cause):
    with pytest.raises(Refusal, match=cause):
        reader.read("slurm-events", text)


@pytest.mark.parametrize(
    "text", [SACCT, LOG, "nodename,start,end,state,reason\n", "NodeName=a CPUs=8\n"], ids=len
)
def test_other_files_are_not_taken_for_events(reader, text):
    assert not events.recognises(reader.file(text))
