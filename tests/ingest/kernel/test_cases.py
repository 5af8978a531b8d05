import json
from datetime import UTC, datetime

import pytest

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.sources import kernel
from gpuledger.models.errors import Refusal
from tests.ingest.kernel.support import events, load
from tests.support import FIXTURES, Site, public_data

FOLDER = FIXTURES / "kernel"
CASES = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("cases"))
    load(
        site,
        {
            name: [((FOLDER / name).read_bytes(), {"year": case.get("assume_year")})]
            for name, case in CASES.items()
        },
    )
    return site.rows("from events order by occurred_at, line, host")


def _moment(text):
    moment = datetime.fromisoformat(text) if text else None
    return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_expected_events(loaded, name):
    expected = [{**event, "time": _moment(event["time"])} for event in CASES[name]["events"]]
    expected.sort(key=lambda event: event["time"] or 0)
    rows = [row for row in loaded if row["cluster"] == name]
    assert len(rows) == len(expected)
    for row, event in zip(rows, expected, strict=True):
        found = {
            **json.loads(row["details"] or "{}"),
            **row,
            row["kind"]: row["code"],
            "time": row["occurred_at"],
            "uuid": row["gpu_uuid"],
            "count": row["repeats"],
        }
        assert {key: found.get(key) for key in event} == event


def test_kernel_logs_are_recognised_and_job_output_is_not():
    paths = [*(FOLDER / name for name in CASES), *(FIXTURES / "job_logs").glob("j*")]
    assert [path.name for path in paths if kernel.recognises(InputFile(path, path.name))] == list(CASES)


def test_public_logs_are_read(site):
    folder = public_data("gpud-logs")
    load(site, {path.name: [path.read_bytes()] for path in folder.glob("*.log")})
    assert events(site, "fabricmanager.log", "kind, code, severity, pci") == [
        ("sxid", 12028, "nonfatal", "0000:86:00")
    ]
    assert events(site, "nccl.dmesg.decode.iso.log", "kind") == [("segfault",)] * 2
    assert events(site, "kmsg.1.log", "kind") == []
    for name in ("dmesg-with-xid-119.log", "memory.dmesg.decode.iso.log"):
        assert events(site, name, "kind").count(("xid",)) == (folder / name).read_text().count("NVRM: Xid (")
    with pytest.raises(Refusal, match="not a kernel log"):
        site.ingest("kernel", folder / "LICENSE")
