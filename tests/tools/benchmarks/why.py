"""`why` on a large job, beside a job of two hosts in the same ledger."""

import json
import time

from typer.testing import CliRunner

from gpuledger.app.cli import cli
from tests.tools.benchmarks import inputs, tasks

JOBS = "JobID|JobIDRaw|JobName|User|State|ExitCode|Submit|Start|End|NodeList|AllocTRES\n"


def write_ledger(folder, hosts):
    """In each job one host loses a GPU, and every other logs its clean-up. Job 1 is the large one."""
    jobs, log = [JOBS], []
    for job, size in ((1, hosts), (2, 2)):
        day = f"2025-01-0{job}"
        times = f"{day}T01:00:00|{day}T01:00:00|{day}T09:00:30"
        jobs.append(f"{job}|{job}|train|ann|FAILED|1:0|{times}|n[00000-{size - 1:05}]|gres/gpu={8 * size}\n")
        for host in range(size):
            second, code = (10, 45) if host else (0, 79)
            log.append(f"{day}T09:00:{second:02}+00:00 n{host:05} {inputs.XID.format(code)}\n")
    for kind, lines in (("sacct", jobs), ("kernel", log)):
        (folder / kind).write_text("".join(lines))
        tasks.ingest(folder / "ledger", kind, str(folder / kind))
    return folder / "ledger"


def why_seconds(folder, hosts):
    """The seconds of the large job and of the small one, less start-up: the best of five each."""
    ledger = write_ledger(folder, hosts)

    def why(*arguments):
        started = time.perf_counter()
        result = CliRunner().invoke(cli, ["--ledger", str(ledger), "why", *arguments], catch_exceptions=False)
        return time.perf_counter() - started, result.stdout

    assert json.loads(why("1", "--format", "json")[1])["culprit_host"] == "n00000"
    turns = [(why("1")[0], why("2")[0]) for _ in range(5)]
    return [min(side) for side in zip(*turns, strict=True)]
