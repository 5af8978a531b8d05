"""Drains and resumes Slurm nodes. A drain is ours if its reason has our prefix."""

import re

from gpuledger.app.actions.apply import Node
from gpuledger.ingest.sources.slurm.collect import slurm_config
from gpuledger.ingest.sources.slurm.commands import output_of
from gpuledger.ingest.sources.slurm.node_listing import Listed, from_scontrol
from gpuledger.models.errors import Refusal
from gpuledger.models.exclusion.selection import Entry
from gpuledger.models.exports.names import is_accepted
from gpuledger.models.exports.slurm import REASON_PREFIX, drain_command
from gpuledger.models.settings.slurm import SlurmSource

# Resuming would also undo these.
_OUT_OF_SERVICE = {"DOWN", "FAIL", "REBOOT_REQUESTED", "REBOOT_ISSUED", "INVALID_REG"}
_CHANGED = "Someone else changed it meanwhile"


class Slurm:
    def __init__(self, source: SlurmSource) -> None:
        self._source = source
        self.name = source.name
        self.cluster = source.cluster or slurm_config(source)["ClusterName"]

    def nodes(self, *only: str) -> dict[str, Node]:
        with output_of(self._source, "scontrol", "--all", "show", "node", *only) as file:
            return {each.names: _node(each) for each in from_scontrol(file) if each.names}

    def exclude(self, entry: Entry) -> str | None:
        return self._update(entry.host, Node(is_ours=False), drain_command(entry))

    def release(self, host: str) -> str | None:
        return self._update(
            host, Node(is_ours=True), ["scontrol", "update", f"nodename={host}", "state=resume"]
        )

    def _update(self, host: str, expected: Node, command: list[str]) -> str | None:
        """Drain or resume a node. Returns why not, if it was left alone.

        Slurm has no conditional update, so looking again just before is the best that can be done.
        """
        if not is_accepted(host, "slurm"):
            raise Refusal("Its name is not a plain host name. Change this node by hand.")
        if (node := self.nodes(host).get(host)) != expected:
            return (node and node.held) or _CHANGED
        with output_of(self._source, *command):
            return None


def _node(listed: Listed) -> Node:
    state, reason = (listed.state or "").upper(), listed.reason or ""
    flags = set(re.split(r"\W", state))
    is_ours = "DRAIN" in flags and reason.startswith(REASON_PREFIX)
    if reason and not reason.startswith(REASON_PREFIX):
        return Node(False, f"It is {state} for another's reason: {reason}")
    if flags & _OUT_OF_SERVICE or ("DRAIN" in flags and not is_ours):
        return Node(is_ours, f"It is {state}, which is left to an administrator")
    return Node(is_ours)
