"""The work that is measured. Each task runs in a process of its own."""

import csv
import json
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import msgspec
from prometheus_api_client import MetricRangeDataFrame

from gpuledger.app.pipeline.auto import land_folder
from gpuledger.app.pipeline.sync import sync_round
from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.sources import FILE_KINDS, reader_for
from gpuledger.ingest.sources.metrics.replies import Data, Envelope, samples_of
from gpuledger.models.settings import Settings, load_settings
from gpuledger.queries.build.derive import derive
from gpuledger.queries.ledger import Ledger

FLEET_FILES = {
    "hosts": "hosts.csv",
    "outages": "outages.csv",
    "sacct": "sacct.txt",
    "slurmctld": "slurmctld.log",
    "kernel": "kern.log",
    "metrics": "metrics.json",
}


def grep(path):
    subprocess.run(["grep", "-acF", "NVRM", path], check=True, capture_output=True)


def csv_pass(path):
    with Path(path).open() as stream:
        for _ in csv.reader(stream, delimiter="|"):
            pass


def slurm2sql(path, database):
    # Only `make bench` installs it.
    import slurm2sql as peer

    with Path(path).open() as stream, closing(sqlite3.connect(database)) as connection:
        peer.slurm2sql(connection, csv_input=csv.DictReader(stream, delimiter="|"))


def ingest(ledger, kind, path):
    with updating(Path(ledger), Settings()) as batch:
        land_files(batch, kind, [path], ReadOptions(timezone="UTC"))


def decode_reply(path):
    data = msgspec.json.decode(Path(path).read_bytes(), type=Envelope).data
    samples_of(msgspec.json.decode(data, type=Data)["result"])


def decode_reply_with_peer(path):
    MetricRangeDataFrame(json.loads(Path(path).read_bytes())["data"]["result"])


def build_fleet(ledger, folder):
    with updating(Path(ledger), Settings()) as batch:
        for cluster in sorted(Path(folder).iterdir()):
            for kind, name in FLEET_FILES.items():
                land_files(batch, kind, [str(cluster / name)], ReadOptions(cluster.name, "UTC"))


def load_folders(ledger, folder):
    with updating(Path(ledger), Settings()) as batch:
        for cluster in sorted(Path(folder).iterdir()):
            assert not land_folder(batch, [str(cluster)], ReadOptions(cluster.name, "UTC")).failures


def rebuild(ledger):
    with updating(Path(ledger), Settings(), derive_with=derive):
        pass


def sync(ledger, settings):
    outcome = sync_round(Path(ledger), load_settings(Path(settings)), lambda _: None, lambda _: None)
    assert not outcome.failures, outcome.failures


def command(*arguments):
    subprocess.run([sys.executable, "-m", "gpuledger", *arguments], check=True, capture_output=True)


def fingerprints(ledger):
    """Of each derived table, whatever the order of its rows."""
    with Ledger(ledger) as published:
        listed = """
            select schema_name || '.' || table_name as table_name from duckdb_tables()
            where database_name = 'ledger' and schema_name in ('main', 'derived')"""
        return {
            name: published.rows(f"select count(*), sum(hash(each))::varchar from {name} as each")
            for name in published.frame(listed)["table_name"]
        }


def measure(task, *arguments):
    """Seconds less start-up, and peak memory in MB unless the task runs another program."""
    line = [sys.executable, "-m", __spec__.name, task.__name__, *map(str, arguments)]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    for kind in FILE_KINDS:
        reader_for(kind)
    started = time.perf_counter()
    globals()[sys.argv[1]](*sys.argv[2:])
    seconds = time.perf_counter() - started
    # getrusage would report the parent's peak, which survives exec.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    print(json.dumps([seconds, None if sys.argv[1] in ("grep", "command") else peak]))
