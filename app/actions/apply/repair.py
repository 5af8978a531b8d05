"""Runs the site's command for a host's next repair step, and keeps the host out while that goes on."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from gpuledger.app.actions.apply import Step, usual_limit
from gpuledger.app.actions.apply.hooks import Command, Round
from gpuledger.app.actions.audit import Trail, auditing
from gpuledger.app.pipeline.statements import Statement, record_statement
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.health import HostHealth
from gpuledger.models.settings.origin import Origin
from gpuledger.models.text.tabular import counted, format_time
from gpuledger.queries.advice.hook_runs import HOLD, HookRun, hook_runs, restored_at
from gpuledger.queries.advice.probation import last_passes
from gpuledger.queries.advice.remediation import LADDER_MEMORY, SAME_TROUBLE, NextStep, next_steps
from gpuledger.queries.advice.repair_history import LADDER
from gpuledger.queries.scope import Scope

DAY = timedelta(days=1)
_BY_HAND = "Do it by hand, then run `gpuledger record repair`"


def without_early_releases(round: Round, steps: list[Step]) -> list[Step]:
    """The steps, less the release of a host whose last command is still at work, or unproven."""
    leaving = {step.host for step in steps if step.action == "release"}
    runs = {run.host: run for run in _commands(round) if run.host in leaving}
    must_pass = runs and round.settings.repair.require_probe
    passes = last_passes(round.ledger, round.scheduler.cluster, round.listing.as_of) if must_pass else {}
    why_not = {}
    for host, run in runs.items():
        if (done_at := _done_at(round, run)) > datetime.now(UTC):
            why_not[host] = f"Its {run.step} may go on until {format_time(done_at)}"
        elif host in passes and (passes[host] or run.started_at) < done_at:
            why_not[host] = f"No probe has passed since its {run.step}, at {format_time(done_at)}"
    return [
        replace(step, action="none", outcome="skipped", reason=why_not[step.host])
        if step.host in why_not
        else step
        for step in steps
    ]


def _commands(round: Round) -> list[HookRun]:
    runs = hook_runs(round.ledger.folder.root)
    return [run for run in runs if run.cluster == round.scheduler.cluster and run.step in LADDER]


def _done_at(round: Round, run: HookRun) -> datetime:
    """When its work was over, or will be. A boot ends any step but a rebuild, which may take several."""
    if run.ended_at is None or run.step == "rebuild":
        return run.settled_at
    (row,) = Scope(run.cluster, since=run.started_at.replace(microsecond=0), until=run.settled_at).rows(
        round.ledger,
        """
        select max(booted_at) as booted_at from reboots
        where cluster = $cluster and host = $host and booted_at between $since and $until
        """,
        host=run.host,
    )
    return max(row["booted_at"] or run.settled_at, run.ended_at)


class Repairs:
    def __init__(self, round: Round, nodes: int, confirm: bool, notify: Callable[[str], None]) -> None:
        self._round = round
        self._settings = round.settings.repair
        self._nodes = nodes
        self._confirm = confirm
        self._notify = notify
        # A dry run counts what it would have started against the limits.
        self._planned = list[HookRun]()

    def carry_out(self, steps: list[Step], healths: dict[tuple[str, str], HostHealth]) -> Iterator[Step]:
        """A step for each unfit host of ours that is due for one, the longest unfit first."""
        round = self._round
        ours = {step.host: step for step in steps if step.outcome in ("unchanged", "planned", "excluded")}
        ladder = next_steps(round.ledger, Scope(round.scheduler.cluster, until=round.listing.as_of))
        unfit = [
            (health.unfit_since, health, due)
            for due in ladder
            if due.host in ours
            and due.is_unresolved
            and (health := healths[due.cluster, due.host]).unfit_since
        ]
        for since, health, due in sorted(unfit, key=lambda each: (each[0], each[2].host)):
            try:
                yield from self._repair(due, health, since, ours[due.host].outcome == "unchanged")
            except Refusal as refusal:
                yield round.step(due.host, "repair", "failed", f"{due.step}: {refusal}")

    def _repair(self, due: NextStep, health: HostHealth, since: datetime, was_ours: bool) -> Iterator[Step]:
        round, folder = self._round, self._round.ledger.folder.root
        with (
            auditing(folder, round.settings.exclusion, exclusive=True)
            if self._confirm
            else nullcontext() as trail
        ):
            own = (run for run in hook_runs(folder) if (run.cluster, run.host) == (due.cluster, due.host))
            lately = {run.step: run for run in own if run.started_at >= since}
            if due.step == "RMA" and health.rule != "pending_rma" and due.is_due and HOLD not in lately:
                yield self._hold(trail, due)
            if HOLD in lately and "RMA" not in lately and health.rule == "pending_rma":
                due = replace(due, family=lately[HOLD].subject, why="no other step has helped", is_due=True)
            if not due.is_due:
                return
            if why_not := self._why_not(due, health, since, was_ours):
                yield round.step(due.host, "repair", "skipped", f"{due.step}: {why_not}")
                return
            command = round.command(self._settings.command_for(due.step), host=due.host, family=due.family)
            now, reason = datetime.now(UTC), f"{due.step}: {due.why}"
            settled_at = now + self._settings.timeout + self._settings.settle
            run = HookRun(due.cluster, due.host, due.step, due.family, now, settled_at)
            if not trail:
                self._planned.append(run)
                yield round.step(due.host, "repair", "planned", reason)
                return
            round.log(trail, run, "repair", reason)
        # Unlocked, so that a slow command does not keep the next `apply` from draining.
        yield self._run(command, run, reason)

    def _run(self, command: Command, run: HookRun, reason: str) -> Step:
        try:
            command.run(self._settings.timeout)
        except Refusal as refusal:
            run, reason = replace(run, outcome="failed"), f"{run.step}: {refusal} It is not run again"
        else:
            run = replace(run, outcome="ran")
        now = datetime.now(UTC)
        run = replace(run, ended_at=now, settled_at=now + self._settings.settle)
        with auditing(
            self._round.ledger.folder.root, self._round.settings.exclusion, exclusive=True
        ) as trail:
            return self._round.log(trail, run, "repair", reason)

    def _hold(self, trail: Trail | None, due: NextStep) -> Step:
        """States an RMA, or the next probe that happened to pass would bring the host back."""
        round, now = self._round, datetime.now(UTC)
        reason = f"Kept out until `record repair --step replace`: {due.why}"
        if not trail:
            return round.step(due.host, "hold", "planned", reason)
        # The write must not make a file in --config the ledger's own.
        settings = round.settings.with_origin(replace(round.settings.origin or Origin(), is_trial=True))
        said = Statement("repair", now, now, f"{due.family} fault; {due.why}", step="rma")
        record_statement(round.ledger, settings, said, due.host, due.cluster, now, self._notify)
        return round.log(
            trail, HookRun(due.cluster, due.host, HOLD, due.family, now, now, "ran"), "hold", reason
        )

    def _why_not(self, due: NextStep, health: HostHealth, since: datetime, was_ours: bool) -> str | None:
        round, now = self._round, datetime.now(UTC)
        if not self._settings.command_for(due.step):
            return f"No command is set for this step. {_BY_HAND}"
        if round.listing.breakers:
            return "No command runs while the breaker is tripped"
        if not health.fresh_until or health.fresh_until < now:
            return "Its data is stale"
        if since <= (restored_at(round.ledger.folder) or since - DAY):
            return (
                f"The ledger was restored after this fault began, and may not know what was run. {_BY_HAND}"
            )
        runs = _commands(round) + self._planned
        if before := self._earlier(due, runs, since):
            return (
                f"Its command was started at {format_time(before.started_at)}, and never is twice. {_BY_HAND}"
            )
        at_work = {run.host for run in runs if now < run.settled_at and now < _done_at(round, run)}
        if due.host in at_work:
            return "Its last command may still be at work"
        if len(at_work) >= min(self._settings.hosts_at_once, max(self._nodes // 10, 1)):
            return f"It waits for the repair of {counted(len(at_work), 'other host')}"
        today = {run.host for run in runs if now - run.started_at < DAY} - {due.host}
        per_day = self._settings.hosts_per_day
        if len(today) >= (usual_limit(self._nodes) if per_day is None else per_day):
            return (
                f"Commands have run on {counted(len(today), 'other host')} in 24 hours; see `hosts_per_day`"
            )
        # So a dry run shows all that the confirmed one does.
        return round.scheduler.why_in_use(due.host) if was_ours else "It is only now being drained"

    def _earlier(self, due: NextStep, runs: list[HookRun], since: datetime) -> HookRun | None:
        """An earlier run of this step for what may be the same fault. A stated new part starts afresh."""
        sql = """
            select max(repaired_at) as at from repairs
            where cluster = $cluster and host = $host and step = 'replace' and correction_id is not null
        """
        renewed_at = self._round.ledger.rows(sql, cluster=due.cluster, host=due.host)[0]["at"]
        for run in runs:
            memory = LADDER_MEMORY if run.subject == due.family else SAME_TROUBLE
            is_recent = run.started_at >= max(since - memory, renewed_at or since - memory)
            if (run.host, run.step) == (due.host, due.step) and is_recent:
                return run
        return None
