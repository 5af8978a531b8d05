"""Files of a fleet of several clusters, and a comparison of two ledgers."""

import pickle
import shutil
from types import SimpleNamespace

from gpuledger.app.demo import Scenario, simulate
from gpuledger.models.ledger.storage import LedgerFolder, attach, connect
from tests.ingest.k8s.objects import stream
from tests.ingest.k8s.test_nodes import history
from tests.support import at

# They say when they were written.
_DIFFERS = {"readings": "* exclude (read_at)", "loads": "* exclude (loaded_at)"}


class InProcess:
    """Stands in for Spark, and runs its tasks here."""

    context = SimpleNamespace(defaultParallelism=2)

    def __init__(self, ledger):
        self.scratch = LedgerFolder(ledger).scratch

    def run(self, _, task, items):
        return [pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task))(item))) for item in items]


def write_fleet(folder, hosts=12, days=10):
    """Returns what to load: (folder, cluster). The simulated clusters reuse host names and job ids."""
    for seed, cluster in enumerate(("north", "South")):
        simulate(Scenario(seed, hosts, days, at(days=days), failures_per_1000_host_days=60), folder / cluster)
    (folder / "north/saver.txt").write_text(
        "JobID|User|State|ExitCode|Submit|Start|End|NodeList|AllocTRES\n"
        "9999999|ana|FAILED|1:0|2026-03-03T00:00:00|2026-03-03T00:00:00|2026-03-03T09:00:00|saver|gres/gpu=8\n"
    )
    (folder / "north/slurm-9999999.out").write_text("I0303 08:00:00.1 7 a.py:1] Finished synchronous save.\n")
    (folder / "pods").mkdir()
    (folder / "pods/watch.json").write_text(stream(history()))
    # Input that names no cluster: job output, a host's log, and an earlier copy of that log.
    unnamed = folder / "unnamed"
    unnamed.mkdir()
    for output in (folder / "north").glob("slurm-*.out"):
        shutil.move(output, unnamed)
    (unnamed / "slurm-7.out").write_text("RuntimeError: CUDA error: uncorrectable ECC error encountered\n")
    line = "2026-03-02T00:0{}:00Z busy.example kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU is lost.\n"
    (unnamed / "kern.log.early").write_text(line.format(1))
    (unnamed / "kern.log.late").write_text(line.format(1) + line.format(2))
    return [*((folder / name, name) for name in ("north", "South", "pods")), (unnamed, None)]


def differences(first, second):
    """For each table that differs, landed or derived, the rows that only one of the ledgers has."""
    with connect() as connection:
        attach(connection, first / "current", "a", read_only=True)
        attach(connection, second / "current", "b", read_only=True)
        listed = """
            select schema_name, table_name, column_name, data_type from duckdb_columns()
            where database_name = ? and table_name != 'meta' order by 1, 2, column_index"""
        columns = connection.sql(listed, params=["a"]).fetchall()
        assert columns == connection.sql(listed, params=["b"]).fetchall()
        found = {}
        for schema, table in sorted({column[:2] for column in columns}):
            a, b = (f"select {_DIFFERS.get(table, '*')} from {side}.{schema}.{table}" for side in "ab")
            if rows := connection.sql(f"({a} except all {b}) union all ({b} except all {a})").fetchall():
                found[f"{schema}.{table}"] = rows[:4]
    return found
