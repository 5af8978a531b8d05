"""How fast and how right each GPU really is. It has its own random stream, and changes no job's fate."""

from dataclasses import dataclass
from functools import cache
from random import Random

from gpuledger.app.demo.fleet import FIRST_DRIVER, SECOND_DRIVER, THIRD_DRIVER, Attempt, Gpu, Host
from gpuledger.app.demo.world import World
from gpuledger.models.text.durations import DAY

WATCHED_SECONDS = 15 * DAY
DEFECTS = ("wrong results", "stuck clock", "poor cooling", "slow memory")
# The top SM clock in MHz, the power limit in W, TFLOPS and GB/s.
_RATINGS = {"H100": (1980, 700, 660, 2900), "A100": (1410, 400, 270, 1750)}
_DRIVER_SPEEDS = {FIRST_DRIVER: 1.0, SECOND_DRIVER: 1.03, THIRD_DRIVER: 0.88}
# Power grows about as this power of the clock, since the voltage rises with it.
_POWER_EXPONENT = 2.5
_CAPPED_SHARE = 0.7


@dataclass(frozen=True)
class Defect:
    host: Host
    gpu: Gpu
    kind: str
    since: int
    # The share of its speed that is lost, or of probes that it gets wrong.
    severity: float


@dataclass(frozen=True)
class Reading:
    busy_percent: int
    clock: int
    watts: int
    is_hot: bool = False


class Speeds:
    def __init__(self, world: World) -> None:
        scenario = world.scenario
        self._world = world
        self.random = Random(f"speeds {scenario.seed}")
        self.since = max(scenario.start, scenario.end - WATCHED_SECONDS)
        # Counted from the end of the fleet, where jobs share hosts and it matters who held which GPU.
        self.hosts = world.hosts[-scenario.watched_hosts :]
        # Its breakers are near their limit, so its GPUs get a lower power cap halfway through.
        self._capped_rack = self.random.choice(self.hosts).rack
        gpus = [(host, gpu) for host in self.hosts for gpu in host.gpus]
        chosen = self.random.sample(gpus, round(len(gpus) * scenario.defective_share))
        self.defects = {
            gpu: self._new_defect(host, gpu, DEFECTS[number % len(DEFECTS)])
            for number, (host, gpu) in enumerate(chosen)
        }
        # Those that ran hot for a while, before anyone drained their host.
        self.overheated: set[str] = set()
        self._quality = cache(self._draw_quality)
        self._loads = cache(self._draw_loads)

    def defect(self, gpu: Gpu, kind: str) -> float:
        """The severity of that defect now; 0 if the GPU does not have it."""
        own = self.defects.get(gpu)
        return own.severity if own and own.kind == kind and own.since <= self._world.now else 0

    def tflops(self, host: Host, gpu: Gpu) -> float:
        # A short probe ends before poor cooling shows in full.
        clock = min(self._clock(host, gpu, 1.05), 1 - self.defect(gpu, "poor cooling") / 3)
        return _rating(host)[2] * clock * self._quality(host) * _DRIVER_SPEEDS[host.driver]

    def bandwidth(self, host: Host, gpu: Gpu) -> float:
        return _rating(host)[3] * float(self._quality(gpu) ** 0.3) * (1 - self.defect(gpu, "slow memory"))

    def readings(self) -> dict[Gpu, Reading]:
        """What each watched GPU's sensors show now."""
        found = {gpu: Reading(0, 345, _rating(host)[1] // 9) for host in self.hosts for gpu in host.gpus}
        for attempt in dict.fromkeys(each for host in self.hosts for each in host.running):
            # Otherwise it is loading data or writing a checkpoint.
            if self.random.random() > 0.06:
                found |= self._in_job(attempt)
        return found

    def _in_job(self, attempt: Attempt) -> dict[Gpu, Reading]:
        """Every rank waits for the slowest, and a waiting GPU draws less, so it has power to clock higher."""
        loads = self._loads(attempt)
        clocks = {gpu: self._hot_clock(host, gpu, load) for (host, gpu), load in loads.items()}
        steps = {
            gpu: load / clocks[gpu] / (1 - self.defect(gpu, "slow memory"))
            for (_, gpu), load in loads.items()
        }
        slowest, found = max(steps.values(), default=1), {}
        for (host, gpu), load in loads.items():
            if gpu.is_hot:
                self.overheated.add(gpu.uuid)
            duty = steps[gpu] / slowest
            demand = load * (0.3 + 0.7 * duty) * (1 - self.defect(gpu, "slow memory") / 2)
            clock = self._hot_clock(host, gpu, demand)
            top, limit, *_ = _rating(host)
            watts = limit * demand * (clock / self._quality(gpu)) ** _POWER_EXPONENT
            found[gpu] = Reading(
                self.random.randint(85, 100),
                round(top * min(1, clock * self.random.gauss(1, 0.012)) / 15) * 15,
                round(watts * self.random.gauss(1, 0.05)),
                clock < self._clock(host, gpu, demand),
            )
        return found

    def _clock(self, host: Host, gpu: Gpu, demand: float) -> float:
        """Its share of the top clock, for work that would draw `demand` times the power limit at the top."""
        is_capped = (
            host.rack == self._capped_rack and 2 * self._world.now > self.since + self._world.scenario.end
        )
        affordable: float = ((_CAPPED_SHARE if is_capped else 1) / demand) ** (1 / _POWER_EXPONENT)
        return min(affordable * self._quality(gpu), 1 - self.defect(gpu, "stuck clock"))

    def _hot_clock(self, host: Host, gpu: Gpu, demand: float) -> float:
        clock = self._clock(host, gpu, demand)
        if lost := self.defect(gpu, "poor cooling") or 0.25 * gpu.is_hot:
            return min(clock, (1 - lost) / float(demand ** (1 / _POWER_EXPONENT)))
        return clock

    def _new_defect(self, host: Host, gpu: Gpu, kind: str) -> Defect:
        since = self.since + int(self.random.uniform(0, 0.6) * (self._world.scenario.end - self.since))
        severity = self.random.uniform(0.05, 1) if kind == "wrong results" else self.random.uniform(0.08, 0.6)
        return Defect(host, gpu, kind, since, severity)

    def _draw_quality(self, part: Gpu | Host) -> float:
        """Sound chips differ in the clock that a watt buys, and hosts in their airflow."""
        return self.random.gauss(1, 0.015 if isinstance(part, Gpu) else 0.008)

    def _draw_loads(self, attempt: Attempt) -> dict[tuple[Host, Gpu], float]:
        """The demand on each GPU that the job uses. Pipeline stages differ, and some jobs leave GPUs idle."""
        random = self.random
        gpus = [(host, gpu) for host, own in attempt.held.items() for gpu in own]
        level = random.uniform(0.55, 1.3)
        count = random.choice((1, 1, 2, 4, 8))
        stages = [level * random.uniform(0.7, 1.35) for _ in range(count)]
        used = len(gpus) if random.random() > 0.1 else random.randint(1, len(gpus))
        return {each: stages[rank * count // used] for rank, each in enumerate(gpus[:used])}


def _rating(host: Host) -> tuple[int, int, int, int]:
    return _RATINGS[host.pool.model.split()[1][:4]]
