"""What Spark can take over, in processor seconds: `python -m tests.tools.benchmarks.spark`.

The tasks run here, one after another, so that the driver's share can be told from theirs.
"""

import time
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app.pipeline.update import land_files, updating
from gpuledger.app.spark import derive_in_tasks, land_in_tasks
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.settings import Settings
from tests.support.fleet import InProcess
from tests.tools.benchmarks.inputs import write_sacct, write_syslog

CLUSTERS, JOBS, LINES = 4, 125_000, 500_000
seconds = Counter()


class Timed(InProcess):
    def run(self, name, task, items):
        start = time.process_time()
        results = super().run(name, task, items)
        seconds[f"tasks, {name}"] += time.process_time() - start
        return results


def build(ledger, root, land, **options):
    start = time.process_time()
    with updating(ledger, Settings(), **options) as batch:
        for number in range(CLUSTERS):
            for kind in ("sacct", "kernel"):
                land(batch, kind, [str(root / f"{kind}-{number}")], ReadOptions(f"c{number}", "UTC"))
    return time.process_time() - start


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        for number in range(CLUSTERS):
            write_sacct(root / f"sacct-{number}", JOBS, prefix=f"c{number}n")
            write_syslog(root / f"kernel-{number}", LINES, 0.025, prefix=f"c{number}n")
        spark = Timed(root / "shared")
        total = build(
            root / "shared", root, partial(land_in_tasks, spark), derive_with=partial(derive_in_tasks, spark)
        )
        seconds["driver"] = total - seconds.total()
        seconds["one process"] = build(root / "alone", root, land_files)
        seconds["snapshot, MB"] = (root / "alone/current").stat().st_size / 1e6
    for name, value in seconds.items():
        print(f"{name}: {value:.1f}")
