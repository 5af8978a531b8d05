"""Kills a writer at random points, and checks the ledger after each: `python -m tests.tools.kills 200`.

The writer runs the real pipeline in a loop, and reports each phase as it enters it. A kill comes at a
random moment of a chosen phase, so that the short phases are hit as often as the long ones.
"""

import multiprocessing
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import wraps
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuledger.app.pipeline import compaction
from gpuledger.app.pipeline import update as pipeline
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.store import snapshots, writer
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.integrity import damage_in
from gpuledger.models.ledger.storage import LedgerFolder, attach, connect
from gpuledger.models.settings import Settings
from gpuledger.queries.build import refresh

PHASES = ("ingest", "derive", "publish", "migrate", "commit", "rewrite")
ROWS = 500
FILES_PER_BATCH = 2
# Counts migrations in every row, in two steps, so that half a migration would show.
MIGRATION = """
    update landed.node_records set line = line + 1000000 where line % 2 = 0;
    update landed.node_records set line = line + 1000000 where line % 2 = 1"""

# Each writer is forked with the libraries loaded, which would take longer than its work.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["gpuledger.app.pipeline.compaction", "gpuledger.ingest.sources.outages", "pyarrow"]
)


def announce(say, module, name, phase, then="between"):
    function = getattr(module, name)

    @wraps(function)
    def announced(*arguments, **options):
        say(phase)
        result = function(*arguments, **options)
        say(then)
        return result

    setattr(module, name, announced)


def write_forever(said, root, first, version, compacts):
    """Every other batch comes as if from a newer gpuledger, which migrates and derives everything."""

    def say(*words):
        said.send(words)

    announce(say, schema, "bring_up_to_date", "migrate")
    announce(say, pipeline, "land_files", "ingest")
    announce(say, refresh, "refresh", "derive", then="commit")
    announce(say, snapshots, "publish", "publish")
    announce(say, writer, "rewrite", "rewrite")
    for batch in count(first):
        version += batch % 2
        schema.FORMAT_VERSION = version
        schema.MIGRATIONS = dict.fromkeys(range(version), lambda connection: connection.execute(MIGRATION))
        files = [root / f"batch-{batch}-{part}.csv" for part in range(FILES_PER_BATCH)]
        for part, file in enumerate(files):
            start = 1_772_409_600 + (batch * FILES_PER_BATCH + part) * 100_000
            rows = (
                f"h{row % 20},{start + 20 * row},{start + 20 * row + 5},v{version}\n" for row in range(ROWS)
            )
            file.write_text("host,start,end,reason\n" + "".join(rows))
        say("begin", batch, version)
        with pipeline.updating(
            root / "ledger", Settings(), lambda text: say("notice", text), derive_with=refresh.refresh
        ) as landing:
            pipeline.land_files(landing, "outages", map(str, files), ReadOptions(timezone="UTC"))
        say("done", batch)
        if compacts:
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
        self.next_batch, self.version, self.acknowledged = 0, schema.FORMAT_VERSION, set()

    def kill_in(self, phase, share):
        """Returns the phase that the writer was really in. With no phase, it ends a batch first."""
        heard, said = PROCESSES.Pipe(duplex=False)
        arguments = (said, self.root, self.next_batch, self.version, phase == "rewrite")
        process = PROCESSES.Process(target=write_forever, args=arguments, daemon=True)
        process.start()
        said.close()
        words, last, since = self._follow(heard), None, 0
        for word in words:
            self.seconds[last], since, last = time.monotonic() - since, time.monotonic(), word
            if last == (phase or "done") and (phase is None or phase in self.seconds):
                break
        time.sleep(share * self.seconds.get(phase, 0))
        process.kill()
        last = [last, *words][-1]
        process.join()
        assert process.exitcode == -signal.SIGKILL
        check(LedgerFolder(self.root / "ledger"), self.acknowledged)
        return last if last in PHASES else "between"

    def _follow(self, heard):
        with heard, suppress(EOFError):
            while True:
                word, *values = heard.recv()
                assert word != "notice" or not self.acknowledged, values
                if word == "begin":
                    self.next_batch, self.version = values[0] + 1, values[1]
                elif word == "done":
                    self.acknowledged.add(values[0])
                yield word


def kill_at_random(root, kills, seed, kills_per_ledger=25):
    """Returns how many kills fell in each phase."""
    chance, hits, seconds = random.Random(seed), Counter(), {}
    for first in range(0, kills, kills_per_ledger):
        run = Run(root / str(first), seconds)
        for number in range(first, min(first + kills_per_ledger, kills)):
            hits[run.kill_in(PHASES[number % len(PHASES)], chance.random())] += 1
        run.kill_in(None, 0)
        print(f"{hits.total()} of {kills} kills checked", file=sys.stderr)
    return hits


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        hits = kill_at_random(Path(scratch), int(sys.argv[1]), seed=0)
    print(
        f"{hits.total()} kills lost nothing:", ", ".join(f"{n} in {phase}" for phase, n in hits.most_common())
    )
