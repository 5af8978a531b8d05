"""Feeds every reader input that is past a limit, under a memory cap. Prints what became of each case."""

import json
import resource
import sys
from pathlib import Path

from xopen import zstd

from gpuledger.app.pipeline.update import land_files
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import FILE_KINDS
from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_LINE_BYTES, MAX_REPLY_BYTES, RATIO_APPLIES_FROM_BYTES
from tests.support.metric_samples import scratch_batch

MEMORY_CAP_BYTES = 2 * 1024**3
MIB = 1024**2
TIME = "2026-03-02T00:00:00"
# A start that the reader accepts, and a record with a place for a host list.
TEXTS = {
    "sacct": ("JobID|Submit|Start|End|State|NodeList\n", f"{{n}}|{TIME}|{TIME}|{TIME}|FAILED|{{hosts}}\n"),
    "slurm-events": (
        "Cluster|ClusterNodes|NodeName|TimeStart|TimeEnd|State|Reason\n",
        "lab|{hosts}||2026-03-02T00:{minute:02}:{second:02}|Unknown||Cluster Registered TRES\n",
    ),
    "slurmctld": ("", f"[{TIME}.{{n:03}}] error: Nodes {{hosts}} not responding, setting DOWN\n"),
    "outages": ("host,start,end\n", f"{{hosts}},{TIME},\n"),
    "hosts": ("host,gpus\n", "{hosts},8\n"),
    "checks": ("host,time,check,result\n", f"{{hosts}},{TIME},burn,pass\n"),
    "kernel": ("", "---------------\n{hosts}\n---------------\n[1.5] NVRM: Xid (PCI:0000:3b:00): 79, lost\n"),
    "metrics": ("# TYPE DCGM_FI_DEV_GPU_TEMP gauge\n", None),
}
# The start of a JSON document, up to a place for any value.
DOCUMENTS = {
    "k8s": '{"apiVersion": "v1", "kind": "List", "items": ',
    "metrics": '{"status": "success", "data": {"resultType": "matrix", "result": ',
    "sacct": '{\n  "meta": {},\n  "jobs": ',
    "kernel": '{\n  "dmesg": ',
}
RECORDS = ("slurmctld", "outages", "hosts", "checks", "kernel")


def packed(start, mebibyte, count):
    return zstd.compress(start.encode()) + zstd.compress(mebibyte) * count


def cases():
    line = b" " * 1023 + b"\n"
    for kind in FILE_KINDS:
        start = TEXTS.get(kind, ("",))[0]
        yield "ratio", kind, packed(start, line * 1024, RATIO_APPLIES_FROM_BYTES // MIB + 1)
    for kind, (start, record) in TEXTS.items():
        yield "line", kind, (start + "x" * (MAX_LINE_BYTES + 1) + "\n").encode()
        lists = {
            "host list": ["gpu[0-999999999]"],
            "host name": ["x" * 300 + "[1-100000]"],
            "host lists": [f"rack{n}-gpu[1-199999]" for n in range(999)],
            "repeated host lists": ["gpu[1-199999]"] * 999,
        }
        for limit, hosts in lists.items() if record else ():
            rows = (
                record.format(n=n, minute=n // 60, second=n % 60, hosts=each) for n, each in enumerate(hosts)
            )
            yield limit, kind, (start + "".join(rows)).encode()
    deep = "[" * 100_000 + "]" * 100_000
    for kind in RECORDS:
        yield "record depth", kind, f'{{"host": "a", "message": "NVRM: Xid", "x": {deep}}}\n'.encode()
    # Text that packs only as well as real JSON does.
    filler = b"".join(str(n * 7919 % 1009).encode() + b"," for n in range(1009)).ljust(MIB - 1) + b"\n"
    for kind, start in DOCUMENTS.items():
        yield "depth", kind, f"{start}{deep}}}".encode()
        yield "size", kind, packed(start + "[", filler, MAX_REPLY_BYTES // MIB + 1)


def outcome(kind, path):
    with scratch_batch() as batch:
        try:
            [landing] = land_files(batch, kind, [str(path)], ReadOptions(timezone="UTC", job="1", year=2026))
        except Refusal as refusal:
            return str(refusal).removeprefix(f"{path}: ")
        return f"kept {landing.rows_kept}, rejected {landing.records_rejected}"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    folder, *limits = sys.argv[1:]
    for limit, kind, content in cases():
        if limit in limits or f"{limit}/{kind}" in limits:
            (path := Path(folder) / "input").write_bytes(content)
            print(json.dumps([limit, kind, outcome(kind, path)]), flush=True)
