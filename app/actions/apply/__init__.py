"""Makes the configured schedulers match the exclusion list."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.history import UNFIT_RULES
from gpuledger.models.exclusion.listing import ExclusionList
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.settings.hooks import CheckpointSettings
from gpuledger.queries.advice.moves import Stay

Action = Literal["exclude", "release", "none", "checkpoint", "repair", "hold"]
# A tenth of the cluster, within these bounds, is a mass change.
FEWEST_CHANGES_ALLOWED = 2
MOST_CHANGES_ALLOWED = 20
_NO_REPAIR = (
    "It was excluded as unfit, and the ledger shows no repair. State one with `gpuledger record repair`"
)


@dataclass(frozen=True)
class Node:
    is_ours: bool
    # Why it must not be touched: someone else's reason, or a state that releasing would undo.
    held: str | None = None
    # It has only the label or only the taint.
    is_half_marked: bool = False
    # The rule that our mark names.
    rule: str | None = field(default=None, compare=False)


class Scheduler(Protocol):
    """A cluster's scheduler, whose nodes can be excluded and released.

    `exclude` and `release` look at the node again, and return why not if it has changed hands since.
    `is_running` and `why_in_use` ask the scheduler too, since the ledger is only as new as its last sync.
    """

    name: str
    cluster: str

    def nodes(self) -> dict[str, Node]: ...
    def exclusion_warning(self) -> str | None: ...
    def exclude(self, entry: Entry) -> str | None: ...
    def release(self, host: str) -> str | None: ...
    def why_in_use(self, host: str) -> str | None: ...
    def is_running(self, stay: Stay) -> bool: ...
    def checkpoint_way(self, settings: CheckpointSettings) -> str | None: ...
    def ask_to_checkpoint(self, stay: Stay, settings: CheckpointSettings) -> None: ...


@dataclass(frozen=True)
class Step:
    scheduler: str
    cluster: str
    host: str
    action: Action
    # planned, excluded, released, unchanged, skipped or failed; of a hook also started or ran
    outcome: str
    reason: str


def plan(scheduler: Scheduler, nodes: dict[str, Node], listing: ExclusionList) -> list[Step]:
    def step(host: str, action: Action, outcome: str, reason: str) -> Step:
        return Step(scheduler.name, scheduler.cluster, host, action, outcome, reason)

    steps = []
    for entry in listing.hosts:
        if (node := nodes.get(entry.host)) is None:
            steps.append(step(entry.host, "exclude", "failed", "The scheduler has no node of this name"))
        elif node.is_ours and not node.is_half_marked:
            steps.append(step(entry.host, "none", "unchanged", entry.reason))
        elif node.held:
            steps.append(step(entry.host, "none", "skipped", node.held))
        else:
            steps.append(step(entry.host, "exclude", "planned", entry.reason))
    listed = {entry.host for entry in listing.hosts}
    repaired = {each.host for each in listing.repaired}
    held = {each.host: each.reason for each in listing.held}
    for host, node in sorted(nodes.items()):
        if node.is_ours and host not in listed:
            is_unexplained = node.rule in UNFIT_RULES and host not in repaired
            why_not = node.held or held.get(host) or (_NO_REPAIR if is_unexplained else None)
            skipped = step(host, "none", "skipped", why_not or "")
            steps.append(skipped if why_not else step(host, "release", "planned", "No longer listed"))
    return steps


def usual_limit(nodes: int) -> int:
    return min(max(nodes // 10, FEWEST_CHANGES_ALLOWED), MOST_CHANGES_ALLOWED)


def within_limit(
    steps: list[Step], listing: ExclusionList, nodes: int, max_changes: int | None, unfit_limit: int
) -> tuple[list[Step], Refusal | None]:
    """The steps, with those of a mass change skipped, and the refusal to raise if there are any.

    Unless `max_changes` is given, fewer than `unfit_limit` unfit hosts are drained in any case.
    """
    allowed = usual_limit(nodes) if max_changes is None else max_changes
    planned = [step for step in steps if step.outcome == "planned"]
    unfit = {entry.host for entry in listing.hosts if entry.rule in UNFIT_RULES}
    others = {step for step in planned if step.host not in unfit}
    are_exempt = max_changes is None and len(planned) - len(others) < unfit_limit
    limited = others if are_exempt else set(planned)
    if (wanted := len(limited)) <= allowed:
        return steps, None
    which = "none of those"
    # A fleet that is back from maintenance and not yet probed must not hold up every other change.
    unprobed = {entry.host for entry in listing.hosts if entry.rule == "awaiting_probe"}
    if 0 < sum(step.host not in unprobed for step in limited) <= allowed:
        limited, which = {step for step in limited if step.host in unprobed}, "none that awaits a probe"
    refusal = Refusal(
        f"It would change {wanted:,} of {nodes:,} nodes, and {allowed:,} are allowed at once, "
        f"so {which} was changed. If the plan is right, pass --max-changes {len(planned)}."
    )
    return [replace(step, outcome="skipped") if step in limited else step for step in steps], refusal


def carry_out(
    scheduler: Scheduler,
    steps: list[Step],
    listing: ExclusionList,
    before: Callable[[Step], None] = lambda _: None,
) -> Iterator[Step]:
    """Each step with its outcome, after acting on it. A host that fails does not stop the others."""
    entries = {entry.host: entry for entry in listing.hosts}
    for step in steps:
        before(step)
        if step.outcome != "planned":
            yield step
            continue
        try:
            if step.action == "exclude":
                outcome, why_not = "excluded", scheduler.exclude(entries[step.host])
            else:
                outcome, why_not = "released", scheduler.release(step.host)
        except Refusal as refusal:
            outcome, why_not = "failed", str(refusal)
        else:
            outcome = "skipped" if why_not else outcome
        yield replace(step, outcome=outcome, reason=why_not or step.reason)
