"""When and where things break: sound hosts now and then, lemons often, and hosts on a bad driver."""

from dataclasses import dataclass

from gpuledger.app.demo.faults import FAULT_KINDS, GSP_TIMEOUT, LEMON_KINDS, OFF_THE_BUS, FaultKind
from gpuledger.app.demo.fleet import THIRD_DRIVER, Attempt, Blame, Gpu, Host
from gpuledger.app.demo.kernel import Kernel
from gpuledger.app.demo.nodes import Nodes
from gpuledger.app.demo.operations import SLURMD_TIMEOUT_SECONDS, Fault, Operations
from gpuledger.app.demo.programs import Programs
from gpuledger.app.demo.scheduler import Scheduler
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import DAY, HOUR

# Per host-day.
LEMON_RATE = 0.12
BAD_DRIVER_RATE = 0.02
FALSE_ALARM_RATE = 0.0015
OVERHEATING_RATE = 0.0004
ROUTINE_DRAIN_RATE = 0.0008
LEMON_SHARE = 0.03
PROLOG_FAILURE_SHARE = 0.0008
HEALTH_CHECK_SECONDS = 300
STORM_LINES = 3000
_ROUTINE_REASONS = (
    "local disk full",
    "slow in NCCL test",
    "BMC unreachable",
    "fan fault",
    "Kill task failed",
)


@dataclass
class Lemon:
    """A GPU that keeps failing in one way until it is replaced."""

    host: Host
    gpu: Gpu
    kind: FaultKind
    since: int
    failures: int = 0


@dataclass
class Failures:
    world: World
    scheduler: Scheduler
    nodes: Nodes
    kernel: Kernel
    programs: Programs
    operations: Operations

    def __post_init__(self) -> None:
        self.history: list[Fault] = []
        self.lemons: list[Lemon] = []
        self.scheduler.on_start.append(self._launch)

    def begin(self) -> None:
        world, scenario = self.world, self.world.scenario
        fleet = len(world.hosts) / DAY
        world.repeatedly(fleet * scenario.failures_per_1000_host_days / 1000, self._fail_anywhere)
        world.repeatedly(fleet * BAD_DRIVER_RATE * scenario.has_bad_driver, self._fail_by_driver)
        world.repeatedly(fleet * FALSE_ALARM_RATE, self._raise_false_alarm)
        world.repeatedly(fleet * OVERHEATING_RATE, lambda: self.overheat(*self._any_gpu()))
        world.repeatedly(fleet * ROUTINE_DRAIN_RATE, self._drain_routinely)
        chosen = world.random.sample(world.hosts, max(1, round(len(world.hosts) * LEMON_SHARE)))
        for number, host in enumerate(chosen):
            kind = LEMON_KINDS[number % len(LEMON_KINDS)]
            since = scenario.moment(world.random.uniform(0, 0.85))
            lemon = Lemon(host, world.random.choice(host.gpus), kind, since)
            self.lemons.append(lemon)
            world.at(since, world.repeatedly, LEMON_RATE / DAY, lambda lemon=lemon: self._fail_again(lemon))

    def strike(self, kind: FaultKind, host: Host, gpu: Gpu, part_share: float | None = None) -> Fault | None:
        """Break the host now, unless it is broken or out of service already."""
        world = self.world
        is_working = host.is_on and host not in self.operations.faults and not self.nodes.is_out(host)
        if not is_working or gpu not in host.gpus or not (kind.reason or gpu.holder):
            return None
        needs_part = world.chance(kind.part_share if part_share is None else part_share)
        fault = Fault(kind, host, gpu, world.now, needs_part)
        self.history.append(fault)
        for sign in kind.signs:
            self.kernel.report(host, gpu, sign)
        if kind is OFF_THE_BUS:
            gpu.is_lost = True
            fault.futile_reboots = world.random.randint(3, 5) if needs_part and world.chance(0.4) else 0
        if kind.stops_host:
            self.stop([host], kind.cause, kind.name)
        for attempt in list(host.running):
            self._expose(attempt, fault)
        if kind.reason:
            self.operations.faults[host] = fault
            world.after(self._time_to_notice(kind), self.operations.notice, fault)
        return fault

    def stop(self, hosts: list[Host], cause: str, story: str) -> None:
        """Silence the hosts. Their jobs stall until Slurm gives the hosts up."""
        for host in hosts:
            host.is_on = host.takes_work = False
            for attempt in host.running:
                culprits = tuple(each for each in hosts if each in attempt.held)
                attempt.blame = attempt.blame or Blame(cause, story, culprits)

    def storm(self, fault: Fault, lines_left: int = STORM_LINES) -> None:
        """Repeat the driver's complaint, as it does for as long as anything calls it."""
        if lines_left and fault.host.is_on and self.operations.faults.get(fault.host) is fault:
            self.kernel.report(fault.host, fault.gpu, fault.kind.signs[0])
            self.world.after(6, self.storm, fault, lines_left - 1)

    def _time_to_notice(self, kind: FaultKind) -> int:
        if kind.stops_host:
            return SLURMD_TIMEOUT_SECONDS
        # The periodic check itself hangs on a stuck driver.
        if self.world.chance(0.6 if kind is GSP_TIMEOUT else 0.08):
            return self.world.about(2 * HOUR)
        return self.world.random.randint(10, HEALTH_CHECK_SECONDS)

    def _expose(self, attempt: Attempt, fault: Fault) -> None:
        if fault.kind.name == "network_link" and len(attempt.held) == 1:
            return
        if fault.kind.is_host_wide or fault.gpu.holder is attempt:
            self.programs.wreck(attempt, fault.kind, fault.host)

    def _launch(self, attempt: Attempt) -> None:
        for host in attempt.held:
            if host in self.operations.faults:
                self._expose(attempt, self.operations.faults[host])
        if not attempt.blame and self.world.chance(PROLOG_FAILURE_SHARE):
            self.world.after(1, self._fail_prolog, attempt, self.world.random.choice(list(attempt.held)))

    def _fail_prolog(self, attempt: Attempt, host: Host) -> None:
        if attempt.ended_at is not None or not self.operations.is_untouched(host):
            return
        blame = Blame("scheduler", "prolog_failure", (host,))
        self.operations.assign(host, self.operations.fix_prolog(host))
        if attempt.job.may_requeue:
            self.scheduler.end(attempt, "REQUEUED", blame=blame)
        else:
            self.programs.cancel(attempt, 0, blame)

    def _any_gpu(self) -> tuple[Host, Gpu]:
        host = self.world.random.choice(self.world.hosts)
        return host, self.world.random.choice(host.gpus)

    def _fail_anywhere(self) -> None:
        kind = self.world.random.choices(FAULT_KINDS, [kind.weight for kind in FAULT_KINDS])[0]
        host, gpu = self._any_gpu()
        self.world.after(self._maybe_warn(kind, host, gpu), self.strike, kind, host, gpu)

    def _fail_again(self, lemon: Lemon) -> None:
        def strike() -> None:
            # It takes a few failures before anyone sees the pattern.
            if self.strike(lemon.kind, lemon.host, lemon.gpu, 0.3 if lemon.failures >= 3 else 0):
                lemon.failures += 1

        self.world.after(self._maybe_warn(lemon.kind, lemon.host, lemon.gpu), strike)

    def _fail_by_driver(self) -> None:
        host, gpu = self._any_gpu()
        fault = self.strike(GSP_TIMEOUT, host, gpu) if host.driver == THIRD_DRIVER else None
        if fault and self.world.chance(0.15):
            self.storm(fault)

    def _maybe_warn(self, kind: FaultKind, host: Host, gpu: Gpu) -> int:
        """Returns the time left until the fault."""
        if not self.world.chance(kind.warned_share):
            return 0
        lead = self.world.about(20 * HOUR, 0.9)
        for delay in (
            0,
            *(self.world.random.randrange(lead) for _ in range(self.world.random.randint(1, 6))),
        ):
            self.world.after(delay, self._warn, kind, host, gpu)
        return lead

    def _warn(self, kind: FaultKind, host: Host, gpu: Gpu) -> None:
        if host.is_on and gpu in host.gpus and not gpu.is_lost:
            sign = self.world.random.choice(kind.warnings)
            self.kernel.report(host, gpu, sign)
            if isinstance(sign, int):
                gpu.corrected_errors += self.world.random.randint(20, 900)

    def _raise_false_alarm(self) -> None:
        kind = self.world.random.choice([kind for kind in FAULT_KINDS if kind.warnings])
        host, gpu = self._any_gpu()
        for _ in range(self.world.random.randint(1, 2)):
            self.world.after(self.world.random.randrange(6 * HOUR), self._warn, kind, host, gpu)

    def overheat(self, host: Host, gpu: Gpu) -> None:
        gpu.is_hot = True
        self.world.after(
            self.world.about(8 * HOUR), self.inspect, host, "GPU overheating, thermal throttling"
        )

    def _drain_routinely(self) -> None:
        self.inspect(self.world.random.choice(self.world.hosts), self.world.random.choice(_ROUTINE_REASONS))

    def inspect(self, host: Host, reason: str) -> None:
        if self.operations.is_untouched(host):
            self.operations.assign(host, self.operations.inspect(host, reason))
