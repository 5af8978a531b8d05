"""Asks the jobs on a host that is being drained to checkpoint, where moving them pays."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

from gpuledger.app.actions.apply import Step
from gpuledger.app.actions.apply.hooks import Round
from gpuledger.app.actions.audit import Trail
from gpuledger.models.errors import Refusal
from gpuledger.queries.advice.hook_runs import CHECKPOINT, HookRun, hook_runs
from gpuledger.queries.advice.moves import Stay, stays_worth_ending
from gpuledger.queries.scope import Scope


class Checkpoints:
    """Without a trail it only plans."""

    def __init__(self, round: Round, trail: Trail | None) -> None:
        self._round = round
        self._trail = trail
        self._settings = round.settings.checkpoint
        self._asked = set[str]()

    def before(self, step: Step) -> Iterator[Step]:
        """A step for each job asked. A host that is ours already counts: the ledger may have lagged."""
        is_draining = step.outcome == "unchanged" or (step.action, step.outcome) == ("exclude", "planned")
        if not (self._settings.is_on and is_draining):
            return
        for stay in self._stays:
            if stay.host == step.host and stay.attempt_id not in self._asked:
                try:
                    yield from self._ask(stay)
                except Refusal as refusal:
                    yield self._round.step(stay.host, CHECKPOINT, "failed", f"Job {stay.job_id}: {refusal}")

    @cached_property
    def _stays(self) -> list[Stay]:
        """Those that have not been asked about that host before."""
        ledger, listing = self._round.ledger, self._round.listing
        scope = Scope(self._round.scheduler.cluster, until=listing.as_of)
        before = {(host, run.subject) for run in hook_runs(ledger.folder.root) for host in run.hosts}
        listed = {entry.host for entry in listing.hosts}
        stays = stays_worth_ending(ledger, scope, self._round.settings.advice, listing.as_of, listed)
        return [
            stay
            for stay in stays
            if (stay.host, stay.attempt_id) not in before
            and (not self._settings.partitions or stay.partition in self._settings.partitions)
            and (not self._settings.accounts or stay.account in self._settings.accounts)
        ]

    def _ask(self, stay: Stay) -> Iterator[Step]:
        scheduler, settings = self._round.scheduler, self._settings
        way = scheduler.checkpoint_way(settings)
        if not (way or settings.command) or not scheduler.is_running(stay):
            return
        command = (
            self._round.command(settings.command, job=stay.job_id, host=stay.host)
            if settings.command
            else None
        )
        self._asked.add(stay.attempt_id)
        ways = " and ".join(filter(None, [way, "the site's command" if command else None]))
        reason = f"Job {stay.job_id}, by {ways}"
        if not self._trail:
            yield self._round.step(stay.host, CHECKPOINT, "planned", f"{reason}. {stay.why}")
            return
        now = datetime.now(UTC)
        hosts = tuple(each.host for each in self._stays if each.attempt_id == stay.attempt_id)
        run = HookRun(scheduler.cluster, stay.host, CHECKPOINT, stay.attempt_id, now, now, hosts=hosts)
        self._round.log(self._trail, run, CHECKPOINT, reason)
        try:
            if way:
                scheduler.ask_to_checkpoint(stay, settings)
            if command:
                command.run(settings.timeout)
        except Refusal as refusal:
            yield self._round.log(
                self._trail, replace(run, outcome="failed"), CHECKPOINT, f"{reason}. {refusal}"
            )
        else:
            yield self._round.log(
                self._trail, replace(run, outcome="ran"), CHECKPOINT, f"{reason}. {stay.why}"
            )
