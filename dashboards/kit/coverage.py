"""Whether "none" means that nothing happened, or that nothing was looking."""

from dataclasses import dataclass, replace

from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.markup import notice
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import percent
from gpuledger.models.text.tabular import NONE_KNOWN, Row
from gpuledger.queries.browse.fleet import seen_share
from gpuledger.queries.reliability.failure_rates import gpus_per_host
from gpuledger.queries.reliability.slo import LEAST_COVERAGE


@dataclass(frozen=True)
class DataKinds:
    """The kinds of data that would show a thing."""

    name: str
    subjects: tuple[str, ...]
    # Hosts without a GPU need not have it.
    is_of_gpus: bool = False

    def share(self, view: View, host: Row | None = None) -> float:
        """How much of the period it covers, on the chosen hosts or on one."""
        # What sources could see is the same for every team.
        fleet = replace(view.fleet, user=None, account=None, partition=None)
        scope = replace(fleet, since=view.window.since, until=view.window.until)
        if host:
            scope = replace(scope, cluster=host["cluster"], pool=None, is_gpu_only=False)
            return view.snapshot.ask(seen_share, scope, self.subjects, host["host"])
        if self.is_of_gpus and view.snapshot.ask(gpus_per_host, fleet):
            scope = replace(scope, is_gpu_only=True)
        return view.snapshot.ask(seen_share, scope, self.subjects)

    def gap(self, view: View, host: Row | None = None) -> str:
        """A sentence on what it missed. Empty if it saw enough."""
        if not (share := self.share(view, host)):
            return f"No {self.name} cover this period."
        is_enough = share >= LEAST_COVERAGE
        return "" if is_enough else f"Only {percent(share)} of the period's host time has {self.name}."

    def none(self, view: View, thing: str, host: Row | None = None) -> str:
        """What stands in place of an empty list of such things."""
        if not self.share(view, host):
            return f"Unknown. {self.gap(view, host)} The Data page says what to load."
        return f"No {thing} is on record for this period. {self.gap(view, host)}".strip()

    def count(self, view: View, number: int, host: Row | None = None) -> str:
        """The number, unless it is a zero that too little was seen to vouch for."""
        if number or not self.gap(view, host):
            return f"{number:,}"
        return NONE_KNOWN if self.share(view, host) else "unknown"

    def warning(self, view: View, meaning: str, host: Row | None = None) -> Blocks:
        if gap := self.gap(view, host):
            yield notice(f"{gap} {meaning}", "warn")


STATES = DataKinds("host states", ("state",))
DRAINS = DataKinds("drain requests", ("drains",))
JOBS = DataKinds("job records", ("jobs",))
SIGNALS = DataKinds("kernel logs or GPU metrics", ("kernel", "metrics"), is_of_gpus=True)
FAILURES = DataKinds("host states, kernel logs or GPU metrics", ("state", "kernel", "metrics"))
