"""Runs a scenario and saves its files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpuledger.app.demo import site_files, slurm_files
from gpuledger.app.demo.episodes import Episodes
from gpuledger.app.demo.failures import Failures
from gpuledger.app.demo.kernel import Kernel
from gpuledger.app.demo.monitoring import Monitoring
from gpuledger.app.demo.nodes import Nodes
from gpuledger.app.demo.operations import Operations
from gpuledger.app.demo.probes import Probes
from gpuledger.app.demo.programs import Programs
from gpuledger.app.demo.scenario import Scenario
from gpuledger.app.demo.scheduler import Scheduler
from gpuledger.app.demo.speeds import Speeds
from gpuledger.app.demo.truth import truth
from gpuledger.app.demo.workload import Workload
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import DAY

# Every file that the simulator wrote into a folder, with the kind to read it as.
MANIFEST = "manifest.json"
OPENING_SECONDS = 600


def simulate(scenario: Scenario, folder: Path) -> dict[str, Any]:
    """Write the cluster's files into the folder. Returns the truth, which is also in `truth.json`."""
    world = World(scenario)
    kernel = Kernel(world)
    scheduler = Scheduler(world)
    nodes = Nodes(world, scheduler)
    programs = Programs(world, scheduler, kernel)
    operations = Operations(world, scheduler, nodes, kernel)
    failures = Failures(world, scheduler, nodes, kernel, programs, operations)
    workload = Workload(world, scheduler)
    episodes = Episodes(failures, workload)
    speeds = Speeds(world)
    monitoring = Monitoring(world, speeds)
    probes = Probes(world, scheduler, operations, speeds)

    for host in world.hosts:
        kernel.boot(host)
        for gpu in host.gpus:
            kernel.announce(host, gpu)
    gap = scenario.monitoring_gap
    for time in (*range(scenario.end, scenario.start, -DAY), gap.start - 1, gap.stop):
        world.at(time, kernel.chatter)
    for pool in world.pools:
        world.after(OPENING_SECONDS, workload.open, pool)
    world.after(OPENING_SECONDS, failures.begin)
    episodes.plan()
    world.run()

    facts = truth(failures, episodes.rack_outage, speeds)
    _save(world, monitoring, probes, facts, folder)
    return facts


def _save(world: World, monitoring: Monitoring, probes: Probes, facts: dict[str, Any], folder: Path) -> None:
    scenario, gap = world.scenario, world.scenario.monitoring_gap
    texts: dict[str, tuple[str | None, Iterable[str]]] = {
        "inventory.csv": ("hosts", site_files.inventory(world)),
        "sacct.txt": ("sacct", slurm_files.sacct(world)),
        "node-events.txt": ("slurm-events", slurm_files.node_events(world)),
        "reservations.txt": ("slurm-events", slurm_files.reservations(world)),
        "slurmctld.log": ("slurmctld", slurm_files.controller_log(world)),
        "syslog.1": ("kernel", site_files.syslog(world, range(scenario.start, gap.start))),
        "syslog": ("kernel", site_files.syslog(world, range(gap.stop, scenario.end + 1))),
        "probes.csv": ("checks", probes.lines),
        **{name: ("job-logs", lines) for name, lines in site_files.job_logs(world).items()},
        "truth.json": (None, [json.dumps(facts, indent=1)]),
    }
    kinds = {name: kind for name, (kind, _) in texts.items()} | {"metrics.om.gz": "metrics"}
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {"span": [scenario.start, scenario.end], "simulated_files": kinds}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    for name, (_, lines) in texts.items():
        with (folder / name).open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
    monitoring.write(folder / "metrics.om.gz")
