"""Probes of the watched hosts' free GPUs: after each job, and every six hours."""

from gpuledger.app.demo.fleet import Attempt, Gpu, Host
from gpuledger.app.demo.operations import Operations
from gpuledger.app.demo.scheduler import Scheduler
from gpuledger.app.demo.slurm_files import slurm_time
from gpuledger.app.demo.speeds import Speeds
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import HOUR

EVERY_SECONDS = 6 * HOUR


class Probes:
    def __init__(self, world: World, scheduler: Scheduler, operations: Operations, speeds: Speeds) -> None:
        self._world, self._operations, self._speeds = world, operations, speeds
        self._watched = set(speeds.hosts)
        self._probed_at: dict[Gpu, int] = {}
        self.lines = ["time,host,check,result,gpu,pci,value,unit,model"]
        scheduler.on_end.append(self._after_job)
        for host in speeds.hosts:
            first = speeds.since + speeds.random.randrange(EVERY_SECONDS)
            for time in range(first, world.scenario.end, EVERY_SECONDS):
                world.at(time, self._probe, host)

    def _after_job(self, attempt: Attempt) -> None:
        for host in attempt.held:
            if host in self._watched and self._world.now >= self._speeds.since:
                self._probe(host)

    def _probe(self, host: Host) -> None:
        """A host with a fault that its logs show is left to them."""
        speeds, random, now = self._speeds, self._speeds.random, self._world.now
        if not host.is_on or host in self._operations.faults:
            return
        # Something else is at work on the host, such as a backup.
        disturbance = random.uniform(0.6, 0.95) if random.random() < 0.02 else 1
        results = []
        for gpu in host.gpus:
            if gpu.holder or gpu.is_lost or now - self._probed_at.get(gpu, 0) < HOUR:
                continue
            self._probed_at[gpu] = now
            is_wrong = random.random() < speeds.defect(gpu, "wrong results")
            for check, speed, unit, is_right in (
                ("probe.matmul_bf16", speeds.tflops(host, gpu), "TFLOPS", not is_wrong),
                ("probe.memory", speeds.bandwidth(host, gpu), "GB/s", True),
            ):
                speed *= disturbance * random.gauss(1, 0.015)
                speed *= random.uniform(0.5, 0.95) if random.random() < 0.01 else 1
                result = "timeout" if random.random() < 0.003 else "pass" if is_right else "fail"
                results.append(result)
                value = f"{speed:.1f}" if result == "pass" else ""
                self.lines.append(
                    f"{slurm_time(now)}Z,{host.name},{check},{result},{gpu.uuid},{gpu.pci},{value},{unit},"
                    f"{host.pool.model}"
                )
        if results and results.count("pass") == 2 * len(host.gpus):
            self.lines.append(f"{slurm_time(now)}Z,{host.name},probe,pass,,,,,")
