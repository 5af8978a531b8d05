"""What sacct, sacctmgr and slurmctld would have written, in UTC."""

import time
from collections.abc import Iterator

from gpuledger.app.demo.fleet import GPUS_PER_HOST, Attempt
from gpuledger.app.demo.scenario import CLUSTER
from gpuledger.app.demo.workload import FIRST_UID
from gpuledger.app.demo.world import World
from gpuledger.models.fleet.hostlist import compress
from gpuledger.models.text.durations import DAY, HOUR

_STATE_NUMBERS = {"DOWN": 1, "DRAIN": 514, "DOWN*": 2049, "DOWN$": 32801, "BOOT^": 1049089}
_CPUS_PER_GPU = 12


def slurm_time(seconds: int | None) -> str:
    return "Unknown" if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def sacct(world: World) -> Iterator[str]:
    """`sacct -a -P -D`"""
    yield (
        "JobID|JobIDRaw|Cluster|JobName|User|UID|Account|Partition|QOS|State|ExitCode|DerivedExitCode|"
        "Submit|Start|End|Elapsed|Timelimit|NNodes|NodeList|ReqTRES|AllocTRES"
    )
    for attempt in world.attempts:
        yield from _job_rows(attempt, world.now)


def node_events(world: World) -> Iterator[str]:
    """`sacctmgr -P show event`"""
    yield "Cluster|NodeName|TimeStart|TimeEnd|Duration|State|StateRaw|Event|Reason|User|TRES|Cluster Nodes"
    size, names = len(world.hosts), compress(host.name for host in world.hosts)
    yield (
        f"{CLUSTER}||{_span(world.scenario.start, None, world.now)}||0|Cluster|Cluster Registered TRES||"
        f"{_tres(size * GPUS_PER_HOST)},node={size}|{names}"
    )
    for event in sorted(world.node_events, key=lambda event: event.host.name):
        yield (
            f"{CLUSTER}|{event.host.name}|{_span(event.started_at, event.ended_at, world.now)}|{event.state}|"
            f"{_STATE_NUMBERS[event.state]}|Node|{event.reason}|root(0)|{_tres(GPUS_PER_HOST)}|"
        )


def reservations(world: World) -> Iterator[str]:
    """`sacctmgr -P show reservation`"""
    yield "Cluster|ID|Name|TimeStart|TimeEnd|Flags|NodeName|TRES"
    for number, pool in enumerate((pool for pool in world.pools if pool.maintenance), 1):
        yield (
            f"{CLUSTER}|{number}|firmware_{pool.name}|{slurm_time(pool.maintenance.start)}|"
            f"{slurm_time(pool.maintenance.stop)}|MAINT,SPEC_NODES|"
            f"{compress(host.name for host in pool.hosts)}|"
            f"cpu={len(pool.hosts) * GPUS_PER_HOST * _CPUS_PER_GPU}"
        )


def controller_log(world: World) -> Iterator[str]:
    first = (world.scenario.start, f"slurmctld version 22.05.8 started on cluster {CLUSTER}")
    last = (world.now, "sched: SchedulerParameters=bf_interval=30")
    previous, millisecond = 0, 0
    for seconds, text in (first, *world.controller_log, last):
        previous, millisecond = seconds, min(999, millisecond + 1) if seconds == previous else 0
        yield f"[{slurm_time(seconds)}.{millisecond:03}] {text}"


def _job_rows(attempt: Attempt, now: int) -> Iterator[str]:
    job, names = attempt.job, [host.name for host in attempt.held]
    user = job.uid - FIRST_UID + 1
    account = f"team{user % 6 + 1}"
    span = _span(attempt.started_at, attempt.ended_at, now)
    hosts, tres = compress(names) or "None assigned", f"{_tres(job.gpus)},node={job.host_count}"
    yield (
        f"{job.id}|{job.id}|{CLUSTER}|{job.name}|u{user:03}|{job.uid}|{account}|{job.pool.name}|{job.qos}|"
        f"{attempt.state}|{attempt.exit_code}|{attempt.exit_code}|{slurm_time(attempt.submitted_at)}|{span}|"
        f"{_duration(job.limit_seconds)}|{job.host_count}|{hosts}|{tres}|{tres if names else ''}"
    )
    # Steps of the large jobs only, to keep the file small.
    if len(names) >= 8 and attempt.state != "REQUEUED":
        was_killed = attempt.state not in ("COMPLETED", "FAILED", "RUNNING", "OUT_OF_MEMORY")
        outcome = "CANCELLED|0:15" if was_killed else f"{attempt.state}|{attempt.exit_code}"
        for step, name, count, where in (
            ("batch", "batch", 1, names[0]),
            ("0", "torchrun", len(names), hosts),
        ):
            yield (
                f"{job.id}.{step}|{job.id}.{step}|{CLUSTER}|{name}|||{account}|||{outcome}||"
                f"{slurm_time(attempt.started_at)}|{span}||{count}|{where}||"
                f"{_tres(count * GPUS_PER_HOST)},node={count}"
            )


def _span(start: int | None, end: int | None, now: int) -> str:
    return f"{slurm_time(start)}|{slurm_time(end)}|{_duration((end or now) - start if start else 0)}"


def _duration(seconds: int) -> str:
    days = f"{seconds // DAY}-" if seconds >= DAY else ""
    return f"{days}{seconds % DAY // HOUR:02}:{seconds % HOUR // 60:02}:{seconds % 60:02}"


def _tres(gpus: int) -> str:
    return f"cpu={gpus * _CPUS_PER_GPU},gres/gpu={gpus},mem={gpus * 120}G"
