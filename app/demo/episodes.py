"""The set pieces that every simulated fleet goes through, each at a fixed share of its span."""

from dataclasses import dataclass

from gpuledger.app.demo.failures import Failures
from gpuledger.app.demo.faults import GSP_TIMEOUT, OFF_THE_BUS, REMAP_FAILURE, FaultKind
from gpuledger.app.demo.fleet import SECOND_DRIVER, THIRD_DRIVER, Attempt, Host, Pool
from gpuledger.app.demo.operations import Fault
from gpuledger.app.demo.workload import Workload
from gpuledger.models.text.durations import DAY, HOUR


@dataclass(frozen=True)
class RackOutage:
    rack: str
    hosts: list[Host]
    started_at: int


class Episodes:
    def __init__(self, failures: Failures, workload: Workload) -> None:
        self._failures = failures
        self._workload = workload
        self._world = failures.world
        self._operations = failures.operations
        self.rack_outage: RackOutage | None = None

    def plan(self) -> None:
        world, scenario = self._world, self._world.scenario
        _, finetune, shared = world.pools
        updated = world.random.sample(world.hosts, len(world.hosts) // 2)
        canaries = world.random.sample(world.hosts, len(world.hosts) // 3)
        self._roll_out(updated, SECOND_DRIVER, "driver upgrade", 0.15)
        self._roll_out(canaries, THIRD_DRIVER, "driver upgrade", 0.55)
        self._roll_out(canaries, SECOND_DRIVER, "driver upgrade rollback", 0.78)

        window = scenario.moment(0.42)
        finetune.maintenance = range(window, window + min(6 * HOUR, scenario.seconds // 20))
        world.at(window + 60, self._maintain, finetune)
        world.at(finetune.maintenance.stop, self._failures.scheduler.wake, finetune)

        world.at(scenario.moment(0.3), self._start_storm)
        world.at(scenario.moment(0.83), self._cut_power)
        world.at(scenario.moment(0.88), self._start_reboot_loop)
        world.at(scenario.end - min(10 * HOUR, scenario.seconds // 25), self._break_busy_host, REMAP_FAILURE)
        held_for = min(3 * DAY, scenario.seconds // 3)
        world.at(scenario.end - held_for * 3 // 2, self._forget_notebook, shared, scenario.end - held_for)
        world.at(scenario.moment(0.9), self._failures.overheat, shared.hosts[-1], shared.hosts[-1].gpus[0])
        world.at(window - HOUR // 2, self._drain_idle_host)

    def _roll_out(self, hosts: list[Host], version: str, reason: str, share: float) -> None:
        for host in hosts:
            time = self._world.scenario.moment(share + self._world.random.uniform(0, 0.015))
            self._world.at(time, self._install, host, version, reason)

    def _install(self, host: Host, version: str, reason: str) -> None:
        host.installed_driver = version
        if self._operations.is_untouched(host) and host.driver != version:
            self._operations.assign(host, self._operations.change_driver(host, reason))

    def _maintain(self, pool: Pool) -> None:
        for host in pool.hosts:
            if self._operations.is_untouched(host):
                self._operations.assign(host, self._operations.maintain(host, pool.maintenance.stop))

    def _break_busy_host(self, kind: FaultKind) -> Fault | None:
        hosts = [host for host in self._world.pools[0].hosts if self._operations.is_untouched(host)]
        if not hosts:
            return None
        host = self._world.random.choice([host for host in hosts if host.running] or hosts)
        return self._failures.strike(kind, host, self._world.random.choice(host.gpus))

    def _start_storm(self) -> None:
        if fault := self._break_busy_host(GSP_TIMEOUT):
            self._failures.storm(fault)

    def _start_reboot_loop(self) -> None:
        if fault := self._break_busy_host(OFF_THE_BUS):
            fault.needs_part, fault.futile_reboots = True, 5

    def _cut_power(self) -> None:
        world = self._world
        rack = world.random.choice(world.pools[0].hosts).rack
        hosts = [host for host in world.hosts if host.rack == rack and host.is_on]
        self.rack_outage = RackOutage(rack, hosts, world.now)
        self._failures.stop(hosts, "hardware", "rack_power")
        seconds = min(4 * HOUR, world.scenario.seconds // 40)
        for host in hosts:
            self._operations.assign(host, self._operations.lose_power(host, seconds))

    def _forget_notebook(self, pool: Pool, drain_at: int) -> None:
        attempt = self._failures.scheduler.submit(self._workload.forgotten_notebook(pool))
        for hours_before in (12, 7, 4, 2):
            self._world.at(drain_at - hours_before * HOUR, self._correct_errors, attempt)
        self._world.at(drain_at, self._drain_under, attempt)

    def _correct_errors(self, attempt: Attempt) -> None:
        for gpus in attempt.held.values():
            gpus[0].corrected_errors += self._world.random.randint(200, 2000)

    def _drain_under(self, attempt: Attempt) -> None:
        for host in attempt.held:
            self._failures.inspect(host, "ECC errors rising")

    def _drain_idle_host(self) -> None:
        idle = [
            host for host in self._world.hosts if not host.running and self._operations.is_untouched(host)
        ]
        if idle:
            self._failures.inspect(idle[-1], "fan fault")
