"""The users, and the jobs that they submit."""

from itertools import count
from statistics import fmean

from gpuledger.app.demo.fleet import GPUS_PER_HOST, Job, Pool
from gpuledger.app.demo.scheduler import Scheduler
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import HOUR

FIRST_UID = 5001
USERS = 40
OFFERED_LOAD = 1.05
# People hold back while the queue is this long.
QUEUE_PATIENCE = 40
_FATES = {
    "completes": 770,
    "owner_cancel": 70,
    "code_error": 85,
    "gpu_memory": 18,
    "bad_address": 12,
    "segfault": 6,
    "host_memory": 14,
    "overruns": 22,
    "deadlock": 1,
    "admin_cancel": 2,
}
_LIMIT_HOURS = {2: 6, 4: 10, 8: 14, 12: 15, 24: 30, 48: 18, 72: 7}
_NAMES = {
    "train": ("pretrain", "ablation", "moe-scaling", "long-context", "vision-encoder"),
    "finetune": ("sft", "reward-model", "distill", "lora-sweep"),
    "shared": ("eval", "notebook", "embed", "debug", "quantise"),
}


class Workload:
    def __init__(self, world: World, scheduler: Scheduler) -> None:
        self._world = world
        self._scheduler = scheduler
        self._ids = count(100_001)

    def open(self, pool: Pool) -> None:
        """Fill the pool, then keep it busy."""
        sample = [self._draw(pool, 0) for _ in range(2000)]
        capacity = len(pool.hosts) * GPUS_PER_HOST
        for _ in range(int(capacity / fmean(job.gpus for job in sample))):
            self._scheduler.submit(self._draw(pool, next(self._ids)))
        gpu_seconds = fmean(job.gpus * min(job.run_seconds, job.limit_seconds) for job in sample)
        self._world.repeatedly(OFFERED_LOAD * capacity / gpu_seconds, lambda: self._submit(pool))

    def forgotten_notebook(self, pool: Pool) -> Job:
        """One GPU held for two weeks."""
        limit = 14 * 24 * HOUR
        return Job(
            next(self._ids), "notebook", FIRST_UID + 16, pool, 1, limit, "completes", limit - 1, "urgent"
        )

    def _submit(self, pool: Pool) -> None:
        if len(pool.queue) < QUEUE_PATIENCE:
            self._scheduler.submit(self._draw(pool, next(self._ids)))

    def _draw(self, pool: Pool, job_id: int) -> Job:
        world, random = self._world, self._world.random
        largest = max(1, len(pool.hosts) // 3) * GPUS_PER_HOST
        sizes = [size for size in pool.job_sizes if size <= largest]
        gpus = random.choices(sizes, [pool.job_sizes[size] for size in sizes])[0]
        limit = random.choices(list(_LIMIT_HOURS), list(_LIMIT_HOURS.values()))[0] * HOUR
        fate = random.choices(list(_FATES), list(_FATES.values()))[0]
        if fate == "completes":
            seconds = int(limit * random.uniform(0.4, 0.97))
        elif fate == "overruns":
            seconds = 2 * limit
        else:
            # Most mistakes show in the first minutes.
            seconds = min(world.about(900, 1.8) + 10, limit - 60)
        qos = random.choices(("normal", "spot", "urgent"), (85, 14, 1))[0] if gpus <= 32 else "normal"
        uid = FIRST_UID + int(USERS * random.random() ** 1.6)
        name = f"{random.choice(_NAMES[pool.name])}-{random.randrange(1, 100):02}"
        return Job(job_id, name, uid, pool, gpus, limit, fate, seconds, qos, world.chance(0.6))
