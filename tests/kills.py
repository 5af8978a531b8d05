"""Kills a writer at random points, and checks the ledger after each: `python -m tests.kills 200`.

The writer runs the real commands in a loop, and reports each phase as it enters it. A kill comes at a
random moment of a chosen phase, so that the short phases are hit as often as the long ones.
"""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from functools import wraps
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app import compaction, pipeline
from gpuledger.ingest import snapshots, writer
from gpuledger.ingest.options import ReadOptions
from gpuledger.models import schema
from gpuledger.models.integrity import damage_in
from gpuledger.models.settings import Settings
from gpuledger.models.storage import LedgerFolder, attach, connect

PHASES = ("ingest", "derive", "publish", "migrate", "commit", "rewrite")
ROWS = 2_000
FILES_PER_BATCH = 2
# Counts migrations in every row, in two steps, so that half a migration would show.
MIGRATION = """
    update landed.node_records set line = line + 1000000 where line % 2 = 0;
    update landed.node_records set line = line + 1000000 where line % 2 = 1"""


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def announce(module, name, phase, then="between"):
    function = getattr(module, name)

    @wraps(function)
    def announced(*arguments, **options):
        say(phase)
        result = function(*arguments, **options)
        say(then)
        return result

    setattr(module, name, announced)


def write_forever(root, first, version):
    """Each batch comes as if from a newer gpuledger, which first migrates the ledger."""
    announce(schema, "bring_up_to_date", "migrate")
    announce(pipeline, "land_files", "ingest")
    announce(pipeline, "derive", "derive", then="commit")
    announce(snapshots, "publish", "publish")
    announce(writer, "rewrite", "rewrite")
    for batch in count(first):
        version += 1
        schema.FORMAT_VERSION, schema.MIGRATIONS = version, dict.fromkeys(range(version), MIGRATION)
        files = [root / f"batch-{batch}-{part}.csv" for part in range(FILES_PER_BATCH)]
        for part, file in enumerate(files):
            start = 1_772_409_600 + (batch * FILES_PER_BATCH + part) * 100_000
            rows = (
                f"h{row % 20},{start + 20 * row},{start + 20 * row + 5},v{version}\n" for row in range(ROWS)
            )
            file.write_text("host,start,end,reason\n" + "".join(rows))
        say("begin", batch, version)
        with pipeline.updating(root / "ledger", Settings(), lambda text: say("notice", text)) as landing:
            pipeline.land_files(landing, "outages", map(str, files), ReadOptions(timezone="UTC"))
        say("done", batch)
        if "compacting" in sys.argv:
            compaction.compact(root / "ledger", Settings(), lambda _: None)


def check(folder, acknowledged):
    """Every acknowledged batch is there, each batch is whole, and the views match the facts."""
    snapshot = folder.current_snapshot()
    if snapshot is None:
        assert not acknowledged
        return
    assert damage_in(snapshot) is None
    with connect() as connection:
        attach(connection, snapshot, "ledger", read_only=True)
        connection.execute("use ledger")
        version = int(schema.read_meta(connection, "format_version"))
        batches = connection.sql(
            r"""
            select regexp_extract(source, 'batch-(\d+)-', 1)::int, count(*),
                list(distinct reason[2:]::int + line // 1000000)
            from landed.node_records group by all"""
        ).fetchall()
        [(outages,)] = connection.sql("select count(*) from outages").fetchall()
    assert acknowledged <= {batch for batch, _, _ in batches}
    assert all(rows == ROWS * FILES_PER_BATCH and versions == [version] for _, rows, versions in batches), (
        batches
    )
    assert outages == sum(rows for _, rows, _ in batches)


class Run:
    """One ledger, and what its writers have said so far."""

    def __init__(self, root, seconds):
        root.mkdir()
        self.root, self.seconds = root, seconds
        self.next_batch, self.version, self.acknowledged = 0, 1, set()

    def kill_in(self, phase, share):
        """Returns the phase that the writer was really in. With no phase, it ends a batch first."""
        command = [sys.executable, "-m", "tests.kills", "write", self.root, self.next_batch, self.version]
        command += ["compacting"] if phase == "rewrite" else []
        with subprocess.Popen(
            list(map(str, command)), cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
        ) as process:
            last, since = None, 0
            for line in process.stdout:
                self.seconds[last], since = time.monotonic() - since, time.monotonic()
                last = self._note(line)
                if last == (phase or "done") and (phase is None or phase in self.seconds):
                    break
            time.sleep(share * self.seconds.get(phase, 0))
            process.kill()
            last = [last, *map(self._note, process.stdout)][-1]
        assert process.returncode == -9
        check(LedgerFolder(self.root / "ledger"), self.acknowledged)
        return last if last in PHASES else "between"

    def _note(self, line):
        word, *values = line.split()
        assert word != "notice" or not self.acknowledged, line
        if word == "begin":
            self.next_batch, self.version = int(values[0]) + 1, int(values[1])
        elif word == "done":
            self.acknowledged.add(int(values[0]))
        return word


def kill_at_random(root, kills, seed, kills_per_ledger=25):
    """Returns how many kills fell in each phase."""
    chance, hits, seconds = random.Random(seed), Counter(), {}
    for first in range(0, kills, kills_per_ledger):
        run = Run(root / str(first), seconds)
        for number in range(first, min(first + kills_per_ledger, kills)):
            hits[run.kill_in(PHASES[number % len(PHASES)], chance.random())] += 1
        run.kill_in(None, 0)
    return hits


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write_forever(Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    with TemporaryDirectory() as scratch:
        hits = kill_at_random(Path(scratch), int(sys.argv[1]), seed=0)
    print(
        f"{hits.total()} kills lost nothing:", ", ".join(f"{n} in {phase}" for phase, n in hits.most_common())
    )
