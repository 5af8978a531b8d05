"""Drains and resumes Slurm nodes. A drain is ours if its reason has our prefix."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime

from gpuledger.app.actions.apply import Node
from gpuledger.ingest.sources.slurm.access import slurm_config
from gpuledger.ingest.sources.slurm.commands import output_of
from gpuledger.ingest.sources.slurm.node_listing import Listed, from_scontrol
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.exports.names import is_accepted
from gpuledger.models.exports.slurm import (
    CHANGING_POWER,
    PARALLELCLUSTER,
    PARALLELCLUSTER_WARNING,
    REASON_PREFIX,
    drain_command,
    reserve_command,
    unreserve_command,
)
from gpuledger.models.settings.hooks import CheckpointSettings
from gpuledger.models.settings.slurm import SlurmSource
from gpuledger.queries.advice.hook_runs import RESTARTS, HookRun
from gpuledger.queries.advice.moves import Stay

# Resuming would also undo these.
_OUT_OF_SERVICE = {"DOWN", "FAIL", "REBOOT_REQUESTED", "REBOOT_ISSUED", "INVALID_REG"}
# A suspended job leaves its node idle.
_HOLDING_A_NODE = "RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING"
_SIGNAL_TO = {"steps": [], "batch": ["--batch"], "all": ["--full"]}
_FREE = Node(is_ours=False)
_CHANGED = "Someone else changed it meanwhile"


class Slurm:
    def __init__(self, source: SlurmSource, runs: Iterable[HookRun] = ()) -> None:
        self._source = source
        self.name = source.name
        self.cluster = source.cluster or slurm_config(source)["ClusterName"]
        self._restarts = [run for run in runs if run.cluster == self.cluster and run.step in RESTARTS]

    def nodes(self) -> dict[str, Node]:
        return {name: _node(listed) for name, listed in self._listing().items()}

    def exclusion_warning(self) -> str | None:
        with output_of(self._source, "scontrol", "show", "config") as file:
            config = file.read_bytes().decode(errors="replace")
        return PARALLELCLUSTER_WARNING if re.search(PARALLELCLUSTER, config, re.MULTILINE) else None

    def exclude(self, entry: Entry) -> str | None:
        listed = self._read(entry.host)
        is_asleep = "POWERED_DOWN" in (listed.state or "").upper() and _node(listed) == _FREE
        with self._reserving(entry.host) if is_asleep else nullcontext(listed) as latest:
            return self._update(latest, _FREE, drain_command(entry))

    def release(self, host: str) -> str | None:
        command = ["scontrol", "update", f"nodename={host}", "state=resume"]
        return self._update(self._read(host), Node(is_ours=True), command)

    def why_in_use(self, host: str) -> str | None:
        listed = self._read(host)
        if (node := _node(listed)) != Node(is_ours=True):
            return node.held or _CHANGED
        if jobs := self._jobs(host, _HOLDING_A_NODE):
            return f"It waits for job {jobs[0]}"
        state = (listed.state or "").upper()
        is_idle = state.startswith("IDLE") and not re.search("COMPLETING|MAINT|POWERED_DOWN", state)
        return None if is_idle else f"It is {state}"

    def is_running(self, stay: Stay) -> bool:
        return is_accepted(stay.host, "slurm") and stay.job_id in self._jobs(stay.host, "RUNNING")

    def checkpoint_way(self, settings: CheckpointSettings) -> str | None:
        return settings.signal and f"SIG{settings.signal}"

    def ask_to_checkpoint(self, stay: Stay, settings: CheckpointSettings) -> None:
        self._run(["scancel", f"--signal={settings.signal}", *_SIGNAL_TO[settings.signal_to], stay.job_id])

    def _jobs(self, host: str, states: str) -> list[str]:
        options = "--all", "--noheader", f"--nodelist={host}", f"--states={states}", "--format=%i"
        with output_of(self._source, "squeue", *options) as file:
            return file.read_bytes().decode(errors="replace").split()

    def _listing(self, *only: str) -> dict[str, Listed]:
        with output_of(self._source, "scontrol", "--all", "show", "node", *only) as file:
            return {each.names: self._if_back(each) for each in from_scontrol(file) if each.names}

    def _if_back(self, listed: Listed) -> Listed:
        """The node as idle, if it is DOWN after our own command and answers again.

        A power cycle outlasts SlurmdTimeout, and unless ReturnToService is 2, Slurm then keeps the node DOWN.
        """
        if listed.state != "DOWN+DRAIN" or not (listed.since or "").isdecimal():
            return listed
        since = datetime.fromtimestamp(int(listed.since or 0), UTC)
        # Newer versions stamp the reason when the node goes down; 22.05 keeps the time of the drain.
        is_ours = any(run.host == listed.names and since <= run.settled_at for run in self._restarts)
        return replace(listed, state="IDLE+DRAIN") if is_ours else listed

    def _read(self, host: str) -> Listed:
        """The node as it is now. Slurm has no conditional update, so each change looks again just before."""
        if not is_accepted(host, "slurm"):
            raise Refusal("Its name is not a plain host name. Change this node by hand.")
        if not (listed := self._listing(host).get(host)):
            raise Refusal("The scheduler no longer has a node of this name.")
        return listed

    @contextmanager
    def _reserving(self, host: str) -> Iterator[Listed]:
        """The node as it is once no new job can wake it."""
        self._run(reserve_command(host))
        try:
            yield self._read(host)
        finally:
            # The reservation soon ends by itself, and the outcome of the drain matters more.
            with suppress(Refusal):
                self._run(unreserve_command(host))

    def _update(self, listed: Listed, expected: Node, command: list[str]) -> str | None:
        """Drain or resume a node. Returns why not, if it was left alone."""
        if (node := _node(listed)) != expected:
            return node.held or _CHANGED
        self._run(command)
        return None

    def _run(self, command: list[str]) -> None:
        with output_of(self._source, *command):
            pass


def _node(listed: Listed) -> Node:
    state, reason = (listed.state or "").upper(), listed.reason or ""
    flags = set(re.split(r"\W", state))
    is_ours = "DRAIN" in flags and reason.startswith(REASON_PREFIX)
    if reason and not reason.startswith(REASON_PREFIX):
        return Node(False, f"It is {state} for another's reason: {reason}")
    if flags & _OUT_OF_SERVICE or ("DRAIN" in flags and not is_ours):
        return Node(is_ours, f"It is {state}, which is left to an administrator")
    if re.search(CHANGING_POWER, state):
        return Node(is_ours, f"It is {state}, and is left alone until it has powered up or down")
    return Node(is_ours, rule=reason.removeprefix(REASON_PREFIX).partition(" ")[0])
