"""The inventory, the central syslog and job output."""

from collections.abc import Iterator
from random import Random

from gpuledger.app.demo.fleet import Attempt
from gpuledger.app.demo.slurm_files import slurm_time
from gpuledger.app.demo.world import World

JOB_LOGS_KEPT = 100


def inventory(world: World) -> Iterator[str]:
    yield "host,gpus,model,rack,pool,in_service_from"
    since = slurm_time(world.scenario.start)
    for host in world.hosts:
        yield f"{host.name},{len(host.gpus)},{host.pool.model},{host.rack},{host.pool.name},{since}Z"


def syslog(world: World, span: range) -> Iterator[str]:
    """The central syslog.

    Each host stamps lines by its own clock, and some hosts may not forward theirs at all.
    """
    scenario = world.scenario
    random = Random(scenario.seed)
    skew = scenario.clock_skew_seconds
    silent = set(random.sample(world.hosts, round(len(world.hosts) * scenario.missing_log_share)))
    offsets = {host: random.randint(-skew, skew) for host in world.hosts}
    for seconds, host, text in world.kernel_log:
        if seconds in span and host not in silent:
            yield f"{slurm_time(seconds + offsets[host])}+00:00 {host.name} kernel: {text}"


def job_logs(world: World) -> dict[str, list[str]]:
    """The output of the latest distributed jobs that crashed, by file name."""
    random = Random(world.scenario.seed)
    crashed = [each for each in world.attempts if each.output and each.ended_at and len(each.held) > 1]
    return {
        f"slurm-{attempt.job.id}.out": list(_job_log(attempt))
        for attempt in crashed[-JOB_LOGS_KEPT:]
        if attempt.state == "FAILED" and random.random() >= world.scenario.missing_log_share
    }


def _job_log(attempt: Attempt) -> Iterator[str]:
    yield f"{attempt.job.name}: world size {attempt.job.gpus}"
    yield "step 100 | loss 2.9141 | 1.82 s/step"
    yield from attempt.output
    status = attempt.exit_code.partition(":")[0]
    yield f"srun: error: {next(iter(attempt.held)).name}: task 0: Exited with exit code {status}"
