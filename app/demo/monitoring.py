"""A Prometheus that scrapes node_exporter everywhere and dcgm-exporter on part of the fleet.

Every GPU at every 30 seconds would be billions of samples, so this one keeps little and scrapes seldom.
"""

import gzip
from collections import defaultdict
from pathlib import Path
from random import Random

from gpuledger.app.demo.fleet import Gpu, Host
from gpuledger.app.demo.speeds import Reading, Speeds
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import HOUR

SCRAPE_SECONDS = HOUR


class Monitoring:
    def __init__(self, world: World, speeds: Speeds) -> None:
        self._speeds = speeds
        self._world = world
        self._sensor_noise = Random(world.scenario.seed)
        self._samples: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        scenario = world.scenario
        for time in range(scenario.end, speeds.since, -SCRAPE_SECONDS):
            if time not in scenario.monitoring_gap:
                world.at(time, self._scrape)

    def write(self, path: Path) -> None:
        with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as file:
            for name, family in self._samples.items():
                file.write(f"# TYPE {name} gauge\n")
                for labels, samples in family.items():
                    series = f"{name}{{{labels}}} "
                    file.write(series + series.join(samples))
            file.write("# EOF\n")

    def _record(self, name: str, labels: str, value: int) -> None:
        self._samples[name][labels].append(f"{value} {self._world.now}\n")

    def _scrape(self) -> None:
        for host in self._world.hosts:
            if host.is_on:
                self._record(
                    "node_boot_time_seconds", f'instance="{host.name}:9100",job="node"', host.booted_at
                )
        readings = self._speeds.readings()
        for host in self._speeds.hosts:
            target = f'instance="{host.name}:9400",job="dcgm"'
            self._record("up", target, int(host.is_on))
            for gpu in host.gpus:
                if host.is_on and not gpu.is_lost:
                    self._scrape_gpu(host, gpu, target, readings[gpu])

    def _scrape_gpu(self, host: Host, gpu: Gpu, target: str, reading: Reading) -> None:
        labels = (
            f'gpu="{gpu.index}",UUID="{gpu.uuid}",pci_bus_id="0000{gpu.pci.upper()}.0",'
            f'modelName="{host.pool.model}",Hostname="{host.name}",DCGM_FI_DRIVER_VERSION="{host.driver}",{target}'
        )
        temperature = 31
        if gpu.holder:
            labels += f',hpc_job="{gpu.holder.job.id}"'
            is_hot = gpu.is_hot or reading.is_hot
            temperature = 87 if is_hot else 60 + gpu.index
            gpu.throttled_ns += is_hot * SCRAPE_SECONDS * 10**9 // 2
        self._record("DCGM_FI_DEV_GPU_TEMP", labels, temperature + int(5 * self._sensor_noise.random()))
        self._record("DCGM_FI_DEV_XID_ERRORS", f'{labels},err_code="{gpu.last_xid}"', gpu.last_xid)
        self._record("DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", labels, gpu.corrected_errors)
        self._record("DCGM_FI_DEV_THERMAL_VIOLATION", labels, gpu.throttled_ns)
        self._record("DCGM_FI_DEV_GPU_UTIL", labels, reading.busy_percent)
        self._record("DCGM_FI_DEV_SM_CLOCK", labels, reading.clock)
        self._record("DCGM_FI_DEV_POWER_USAGE", labels, reading.watts)
