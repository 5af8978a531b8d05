"""One run of `apply`: every cluster's drains and releases, and then its repairs."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from datetime import datetime

from gpuledger.app.actions.apply import Scheduler, Step, carry_out, plan, within_limit
from gpuledger.app.actions.apply.checkpoint import Checkpoints
from gpuledger.app.actions.apply.hooks import Round
from gpuledger.app.actions.apply.repair import Repairs, without_early_releases
from gpuledger.app.actions.audit import Trail, auditing
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.breaker import breaker_limit
from gpuledger.models.settings import Settings
from gpuledger.queries.exclusions import Assessment, assess
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Scope, check_scope, simulated_clusters


@dataclass
class Run:
    """Its steps grow as it goes, so that a refusal loses none of what was done."""

    ledger: Ledger
    settings: Settings
    confirm: bool
    ignore_breaker: bool
    notify: Callable[[str], None]
    steps: list[Step] = field(default_factory=list)
    hooks: list[Step] = field(default_factory=list)
    _applied: list[tuple[Round, Assessment, int]] = field(default_factory=list)

    def assess(self, cluster: str, workload_class: str | None, now: datetime) -> Assessment:
        """The cluster's health, if it may be acted on."""
        check_scope(self.ledger, Scope(cluster))
        if cluster in simulated_clusters(self.ledger):
            raise Refusal("Simulated data is never applied to a scheduler. Point --ledger at the real one.")
        assessment = assess(self.ledger, Scope(cluster, until=now), self.settings, workload_class)
        assessment.listing.require_fresh()
        return assessment

    def drain_and_release(self, scheduler: Scheduler, assessment: Assessment) -> None:
        listing, policy = assessment.listing, self.settings.exclusion
        round = Round(self.ledger, scheduler, self.settings, listing)
        with (
            auditing(self.ledger.folder.root, policy, exclusive=True)
            if self.confirm
            else nullcontext() as trail
        ):
            nodes = scheduler.nodes()
            unfit_limit = len(nodes) + 1 if self.ignore_breaker else breaker_limit(len(nodes), policy)
            steps = without_early_releases(round, plan(scheduler, nodes, listing))
            steps, refusal = within_limit(steps, listing, len(nodes), policy.max_changes, unfit_limit)
            self.steps += steps
            if not self.ignore_breaker:
                listing.require_plausible()
            will_exclude = any((step.action, step.outcome) == ("exclude", "planned") for step in steps)
            if will_exclude and (warning := scheduler.exclusion_warning()):
                self.notify(f"{scheduler.name}: {warning}")
            self._carry_out(round, steps, trail)
        self._applied.append((round, assessment, len(nodes)))
        if refusal:
            raise refusal

    def repair(self) -> None:
        for round, assessment, nodes in self._applied if self.settings.repair.is_on else ():
            own = [step for step in self.steps if step.scheduler == round.scheduler.name]
            self.hooks += Repairs(round, nodes, self.confirm, self.notify).carry_out(own, assessment.hosts)

    def _carry_out(self, round: Round, steps: list[Step], trail: Trail | None) -> None:
        checkpoints, first = Checkpoints(round, trail), len(self.steps) - len(steps)

        def ask(step: Step) -> None:
            self.hooks += checkpoints.before(step)

        if not trail:
            for step in steps:
                ask(step)
            return
        try:
            for index, step in enumerate(carry_out(round.scheduler, steps, round.listing, ask), first):
                self.steps[index] = step
        finally:
            if tried := [
                done for done, before in zip(self.steps[first:], steps, strict=True) if done != before
            ]:
                trail.record(round.listing, round.scheduler.name, [asdict(step) for step in tried])
