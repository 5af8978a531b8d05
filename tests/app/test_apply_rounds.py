"""Rounds of `apply` over random histories, with each drain and resume fed back into the ledger."""

from dataclasses import dataclass, field
from random import Random

import pytest

from gpuledger.app.actions.apply import Node, carry_out, plan
from gpuledger.models.settings import Settings
from gpuledger.queries.exclusions import assess
from gpuledger.queries.scope import Scope
from tests.queries.history import DAYS, boot, covered, down, hosts, minute, xid
from tests.queries.test_health import check, repair

pytestmark = pytest.mark.slow

HOSTS = [f"h{number}" for number in range(1, 9)]


@dataclass
class Cluster:
    """A scheduler, and the truth about its hosts."""

    cluster: str
    random: Random
    name: str = "made up"
    now: float = 0
    drained_at: dict = field(default_factory=dict)
    # By host, what is wrong with it.
    defects: dict = field(default_factory=lambda: {host: set() for host in HOSTS})
    facts: list = field(default_factory=lambda: hosts("h[1-8]"))
    releases: int = 0

    def nodes(self):
        return {host: Node(host in self.drained_at) for host in HOSTS}

    def exclude(self, entry):
        self.drained_at[entry.host] = self.now
        self.facts += down(self.now, None, entry.host, "gpuledger:rule", "drained")

    def release(self, host):
        assert not self.defects[host]
        self.releases += 1
        self.facts += down(self.drained_at.pop(host), self.now, host, "gpuledger:rule", "drained")

    def live(self):
        days = self.random.choice((0.5, 2, 35))
        for moment in sorted(self.random.uniform(1, days * DAYS - 1) for _ in range(8)):
            self._happen(self.random.choice(HOSTS), self.now + moment)
        self.now += days * DAYS
        self.facts += covered(0, self.now) + covered(0, self.now, "jobs")

    def _happen(self, host, when):
        facts, caused, mended = self.random.choice(
            [
                (xid(79, when), {"fault"}, set()),
                (xid(64, when), {"fault", "part"}, set()),
                (xid(94, when), set(), set()),
                (check("failed", when), {"check"}, set()),
                (check("passed", when), set(), {"check", "fault"}),
                (boot(when), set(), {"fault"}),
                (repair("replace", when, when), set(), {"fault", "part", "check"}),
                (repair("rebuild", when, when), set(), {"fault", "check"}),
            ]
        )
        self.facts += [(table, row | {"host": host}) for table, row in facts]
        self.defects[host] = self.defects[host] - mended | caused

    def settings(self):
        pins = [
            {
                "hosts": host,
                "action": self.random.choice(("keep", "exclude")),
                "reason": "r",
                "until": minute(10**6),
            }
            for host in self.random.sample(HOSTS, self.random.randrange(4))
        ]
        cap, failures = self.random.choice((0, 0.02, 0.3)), self.random.randrange(4)
        return Settings(exclusion={"cap": cap, "repeat_failures": failures, "pin": pins})

    def apply(self, ledger, settings):
        """Returns the changes."""
        result = assess(ledger, Scope(self.cluster, until=minute(self.now)), settings)
        for (_, host), own in result.hosts.items():
            assert (own.health == "unfit") == bool(self.defects[host]), (own, self.defects[host])
            assert own.gate == "excluded" or not self.defects[host]
        steps = carry_out(self, plan(self, self.nodes(), result.listing), result.listing)
        return [step for step in steps if step.outcome in ("excluded", "released")]


def test_no_unfit_host_is_released_or_passes_the_gate_and_a_second_round_changes_nothing(site):
    clusters = [Cluster(f"c{seed}", Random(seed)) for seed in range(6)]

    def land():
        site.land(
            *((table, row | {"cluster": each.cluster}) for each in clusters for table, row in each.facts)
        )
        for each in clusters:
            each.facts.clear()

    for _ in range(5):
        for each in clusters:
            each.live()
        land()
        settings = [each.settings() for each in clusters]
        with site.open() as ledger:
            assert sum(len(each.apply(ledger, own)) for each, own in zip(clusters, settings, strict=True))
        land()
        with site.open() as ledger:
            assert not any(each.apply(ledger, own) for each, own in zip(clusters, settings, strict=True))
    assert sum(each.releases for each in clusters) > 10
