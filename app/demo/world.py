"""The simulation's state and its clock. Times are whole epoch seconds."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import log
from random import Random

from gpuledger.app.demo.fleet import Attempt, Host, build_fleet
from gpuledger.app.demo.scenario import Scenario


@dataclass
class NodeEvent:
    """A row of Slurm's event table."""

    host: Host
    state: str
    reason: str
    started_at: int
    ended_at: int | None = None


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.random = Random(scenario.seed)
        self.now = scenario.start
        self.pools = build_fleet(scenario.hosts, self.random)
        self.hosts = [host for pool in self.pools for host in pool.hosts]
        self.attempts: list[Attempt] = []
        self.node_events: list[NodeEvent] = []
        self.controller_log: list[tuple[int, str]] = []
        self.kernel_log: list[tuple[int, Host, str]] = []
        self._agenda: list[tuple[int, int, Callable[[], object]]] = []
        self._order = count()

    def at(self, time: float, action: Callable[..., object], *arguments: object) -> None:
        call: Callable[[], object] = partial(action, *arguments)
        heapq.heappush(self._agenda, (max(self.now, int(time)), next(self._order), call))

    def after(self, seconds: float, action: Callable[..., object], *arguments: object) -> None:
        self.at(self.now + int(seconds), action, *arguments)

    def repeatedly(self, per_second: float, action: Callable[[], object]) -> None:
        """Run an action at the random moments of a Poisson process."""

        def act_and_wait(due: float, is_first: bool) -> None:
            if not is_first:
                action()
            due += self.random.expovariate(per_second)
            self.at(self.scenario.start + int(due), act_and_wait, due, False)

        if per_second > 0:
            act_and_wait(self.now - self.scenario.start, True)

    def run(self) -> None:
        while self._agenda and self._agenda[0][0] <= self.scenario.end:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
        self.now = self.scenario.end

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def about(self, median_seconds: float, spread: float = 0.8) -> int:
        """A duration with a long tail."""
        return 1 + int(self.random.lognormvariate(log(median_seconds), spread))

    def controller_says(self, text: str) -> None:
        self.controller_log.append((self.now, text))
