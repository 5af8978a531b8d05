"""A batch scheduler: first come first served with backfill, preemption, time limits and requeues."""

from collections.abc import Callable

from gpuledger.app.demo.fleet import GPUS_PER_HOST, Attempt, Blame, Gpu, Host, Job, Pool
from gpuledger.app.demo.world import World

_REQUEUING_STATES = ("NODE_FAIL", "PREEMPTED", "REQUEUED")


class Scheduler:
    def __init__(self, world: World) -> None:
        self._world = world
        self._pools_due: set[str] = set()
        self.on_start: list[Callable[[Attempt], None]] = []
        self.on_end: list[Callable[[Attempt], None]] = []

    def submit(self, job: Job, *, is_requeue: bool = False) -> Attempt:
        attempt = Attempt(job, self._world.now)
        self._world.attempts.append(attempt)
        job.pool.queue.insert(0 if is_requeue or job.qos == "urgent" else len(job.pool.queue), attempt)
        self.wake(job.pool)
        return attempt

    def wake(self, pool: Pool) -> None:
        if pool.name not in self._pools_due:
            self._pools_due.add(pool.name)
            self._world.after(self._world.random.randint(5, 30), self._schedule, pool)

    def end(self, attempt: Attempt, state: str, exit_code: str = "0:0", blame: Blame | None = None) -> None:
        """End an attempt. One that a fault has already wrecked keeps that blame."""
        if attempt.ended_at is not None:
            return
        job = attempt.job
        attempt.ended_at, attempt.state, attempt.exit_code = self._world.now, state, exit_code
        attempt.blame = attempt.blame or blame
        job.pool.running.remove(attempt)
        for host, gpus in attempt.held.items():
            host.running.remove(attempt)
            host.free_gpus += len(gpus)
            for gpu in gpus:
                gpu.holder = None
        for listener in self.on_end:
            listener(attempt)
        if job.may_requeue and state in _REQUEUING_STATES:
            self._world.controller_says(f"Requeuing JobId={job.id}")
            self.submit(job, is_requeue=True)
        self.wake(job.pool)

    def _schedule(self, pool: Pool) -> None:
        self._pools_due.discard(pool.name)
        now, maintenance = self._world.now, pool.maintenance
        usable = _usable(pool)
        # When the first blocked job can start, and how many hosts it will leave over.
        promised_at: int | None = None
        spare = 0
        for attempt in list(pool.queue):
            job = attempt.job
            latest_end = now + job.limit_seconds
            if now < maintenance.stop and latest_end >= maintenance.start:
                continue
            if job.qos == "urgent" and not _place(job, usable) and self._preempt_for(job):
                usable = _usable(pool)
            held = _place(job, usable)
            if not held:
                if promised_at is None and job.gpus >= GPUS_PER_HOST:
                    promised_at, spare = _promise(job, len(usable))
                continue
            if promised_at is not None and latest_end > promised_at:
                if job.host_count > spare:
                    continue
                spare -= job.host_count
            self._start(attempt, held)
            usable = [host for host in usable if host.free_gpus]
            if not usable:
                break

    def _preempt_for(self, job: Job) -> bool:
        for victim in job.pool.running:
            is_enough = victim.job.gpus >= job.gpus and all(host.takes_work for host in victim.held)
            if victim.job.qos == "spot" and is_enough:
                verb = "requeued" if victim.job.may_requeue else "killed"
                self._world.controller_says(
                    f"preempted JobId={victim.job.id} has been {verb} to reclaim resources for JobId={job.id}"
                )
                self.end(victim, "PREEMPTED", blame=Blame("scheduler", "preempted"))
                return True
        return False

    def _start(self, attempt: Attempt, held: dict[Host, list[Gpu]]) -> None:
        attempt.started_at, attempt.state, attempt.held = self._world.now, "RUNNING", held
        attempt.job.pool.queue.remove(attempt)
        attempt.job.pool.running.append(attempt)
        for host, gpus in held.items():
            host.running.append(attempt)
            host.free_gpus -= len(gpus)
            for gpu in gpus:
                gpu.holder = attempt
        for listener in self.on_start:
            listener(attempt)


def _usable(pool: Pool) -> list[Host]:
    return [host for host in pool.hosts if host.free_gpus and host.takes_work]


def _place(job: Job, usable: list[Host]) -> dict[Host, list[Gpu]]:
    """The hosts and GPUs for a job, if it fits now.

    A pool's jobs either all take whole hosts or all share them.
    """
    if job.gpus >= GPUS_PER_HOST:
        count = job.host_count
        return {host: list(host.gpus) for host in usable[:count]} if len(usable) >= count else {}
    for host in usable:
        if host.free_gpus >= job.gpus:
            return {host: [gpu for gpu in host.gpus if gpu.holder is None][: job.gpus]}
    return {}


def _promise(job: Job, idle_hosts: int) -> tuple[int | None, int]:
    """The earliest start that the running jobs' time limits guarantee."""
    for attempt in sorted(job.pool.running, key=_latest_end):
        idle_hosts += sum(host.takes_work for host in attempt.held)
        if idle_hosts >= job.host_count:
            return _latest_end(attempt), idle_hosts - job.host_count
    return None, 0


def _latest_end(attempt: Attempt) -> int:
    return (attempt.started_at or 0) + attempt.job.limit_seconds
