"""A copy that was cut anywhere in its last record changes nothing beside the whole file."""

import os
from contextlib import suppress

import pytest

from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from tests.support import Site, at

pytestmark = pytest.mark.slow

DAY = "2026-03-02T"
SPAN = f"{DAY}10:00:00|{DAY}10:00:00|{DAY}14:00:00"
JOBS = "JobID|State|ExitCode|Submit|Start|End|"
XID = "kernel: NVRM: Xid (PCI:0000:3b:00):"


def fixed_width(*rows):
    widths = (6, 10, 19, 19, 19, 10, 24)
    rows = (rows[0], "|".join("-" * width for width in widths), *rows[1:])
    return [" ".join(map(str.rjust, row.split("|"), widths)) + " " for row in rows]


# The kind of each sample, and its lines.
SAMPLES = {
    "sacct": (
        "sacct",
        [f"{JOBS}NodeList|AllocTRES", f"2|FAILED|1:0|{SPAN}|gpu[01-04]|cpu=256,gres/gpu=32,node=4"],
    ),
    "sacct hosts": ("sacct", [f"{JOBS}NodeList", f"2|FAILED|1:0|{SPAN}|gpu[01-02],gpu12"]),
    "sacct no hosts": ("sacct", [f"{JOBS}NodeList", f"2|CANCELLED|0:0|{SPAN}|None assigned"]),
    "sacct running": (
        "sacct",
        [f"{JOBS}AllocTRES", f"2|RUNNING|0:0|{DAY}10:00:00|{DAY}10:00:00|Unknown|gres/gpu:a100=16"],
    ),
    "sacct submit": (
        "sacct",
        ["JobID|State|Start|End|Submit", f"2|FAILED|{DAY}11:00:00|{DAY}12:00:00|{DAY}10:00:30"],
    ),
    "sacct id": ("sacct", ["State|Submit|Start|End|JobID", f"FAILED|{SPAN}|122", f"TIMEOUT|{SPAN}|123"]),
    "sacct fixed": (
        "sacct",
        fixed_width(
            "JobID|State|Start|End|Submit|NodeList|AllocTRES",
            f"1|COMPLETED|{SPAN}|gpu11|cpu=8,gres/gpu=16",
            f"2|FAILED|{DAY}11:00:00|{DAY}12:00:00|{DAY}10:00:30|gpu12|cpu=8,gres/gpu=16",
        ),
    ),
    "events": (
        "slurm-events",
        [
            "NodeName|TimeStart|TimeEnd|State|Reason|TRES",
            f"gpu12|{DAY}10:00:00|{DAY}14:00:00|DOWN|Xid 79|gres/gpu=16",
        ],
    ),
    "event reasons": (
        "slurm-events",
        ["NodeName|TimeStart|TimeEnd|State|Reason", f"gpu12|{DAY}10:00:00|{DAY}14:00:00|DRAIN|maintenance"],
    ),
    "sinfo": (
        "slurm-events",
        [
            "REASON               USER         TIMESTAMP           STATE  NODELIST",
            f"Xid 79               root(0)      {DAY}09:00:00 drng   gpu11",
            f"Not responding       root(0)      {DAY}10:00:00 down*  gpu12",
        ],
    ),
    "scontrol": (
        "slurm-events",
        [f"NodeName=gpu12 CPUAlloc=0 Gres=gpu:h100:16 State=MIXED+DRAIN Reason=Xid 79 [root@{DAY}10:00:00]"],
    ),
    "slurmctld": (
        "slurmctld",
        [
            f"[{DAY}09:00:00.000] update_node: node gpu11 state set to DRAINING",
            f"[{DAY}10:00:00.000] Killing JobId=123 on failed node gpu12",
        ],
    ),
    "slurmctld state": (
        "slurmctld",
        [
            f"[{DAY}09:00:00.000] update_node: node gpu12 state set to DRAINING",
            f"[{DAY}10:00:00.000] update_node: node gpu12 state set to DRAINED",
        ],
    ),
    "kernel": (
        "kernel",
        [f"{DAY}09:00:00Z gpu11 {XID} 13, x", f"{DAY}10:00:00Z gpu12 {XID} 119, Timeout waiting"],
    ),
    "outages": ("outages", ["host,start,end,cause,reason", f"gpu12,{DAY}10:00,{DAY}12:30,planned,BIOS"]),
    "outage causes": ("outages", ["host,start,end,cause", f"gpu12,{DAY}10:00,{DAY}12:30,planned"]),
    "outage ends": ("outages", ["host,start,end", f"gpu12,{DAY}10:00,2026-03-12 12:30"]),
    "hosts": ("hosts", ["host,gpus,pool", "gpu12,16,train"]),
    "host sizes": ("hosts", ["host,gpus", "gpu12,16"]),
    "host names": ("hosts", ["host", "gpu11", "gpu12"]),
    "checks": ("checks", ["host,result,time", f"gpu11,pass,{DAY}09:00:00", f"gpu12,fail,{DAY}10:30:15"]),
    "metrics": (
        "metrics",
        [
            f'DCGM_FI_DEV_XID_ERRORS{{Hostname="gpu12",gpu="0"}} {each}'
            for each in ("0 1772445600", "79 1772445660")
        ],
    ),
    "output": ("job-logs", ["RuntimeError: CUDA error: uncorrectable ECC error encountered"]),
}
VIEWS = {
    "hosts": "host, gpus, model, pool",
    "host_spans": "host, valid_from, gpus, pool",
    "jobs": "job_id, state, submitted_at, started_at, ended_at, gpus, hosts, exit_code",
    "outages": "host, started_at, ended_at, is_planned, cause, reason",
    "drains": "host, requested_at, drained_at, reason",
    "events": "host, occurred_at, kind, code, message",
    "job_notices": "job_id, host, kind",
    "job_errors": "job_id, kind, message",
}


def texts(name):
    """The whole text, and then each cut of it."""
    lines = SAMPLES[name][1]
    whole = "".join(f"{line}\n" for line in lines)
    return [whole, *(whole[:-cut] for cut in range(1, len(lines[-1]) + 1))]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What each cluster holds. The cut copy is the newer file, and first by name."""
    site = Site(tmp_path_factory.mktemp("cuts"))
    with updating(site.folder, site.settings) as batch:
        for name, (kind, _) in SAMPLES.items():
            whole, *cuts = texts(name)
            copies = {
                "whole": [whole],
                "no line end": [cuts[0]],
                **{n: [whole, cut] for n, cut in enumerate(cuts)},
            }
            for label, contents in copies.items():
                for age, text in enumerate(contents):
                    path = site.write(f"{name}/{label}/{1 - age}.txt", text)
                    os.utime(path, (at(30 + age).timestamp(),) * 2)
                    with suppress(Refusal):
                        land_files(batch, kind, [str(path)], ReadOptions(f"{name}/{label}", "UTC", job="7"))
    found = {}
    for view, columns in VIEWS.items():
        for cluster, *row in site.tuples(f"select cluster, {columns} from {view} order by all"):
            found.setdefault(cluster, []).append((view, *row))
    return found


@pytest.mark.parametrize("name", SAMPLES)
def test_no_cut_beats_the_whole_record(results, name):
    whole = results[f"{name}/whole"]
    cuts = {text[-30:]: results[f"{name}/{number}"] for number, text in enumerate(texts(name)[1:])}
    assert {
        end: [row for row in rows if row not in whole] for end, rows in cuts.items() if rows != whole
    } == {}


# Its last word is a host's name, and nothing in a log shows how long those are.
@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"slurmctld"}))
def test_a_whole_record_needs_no_line_end(results, name):
    assert results[f"{name}/no line end"] == results[f"{name}/whole"]
