"""The messages of slurmctld that say something about a node or a job."""

import re
from typing import NamedTuple

_JOB = r"(?:JobId=|JobID=|job_id |job )(?P<job>\d+(?:[_+]\d+)?)(?:\(\d+\))?"
_HOSTS = r"(?P<hosts>[\w.,\[\]-]*[\w\]])"
_PREFIX = re.compile(r"(?:(?:slurmctld|error|sched|debug\d?|_?[a-z]+(?:_[a-z]+)+): +){0,4}")


class Message(NamedTuple):
    pattern: re.Pattern[str]
    # A NODE_REPORTS action; `state` takes it from the message.
    action: str | None
    # A JOB_NOTICES kind.
    notice: str | None
    # The reason that Slurm gives the node without logging it.
    reason: str | None


def _message(
    pattern: str, action: str | None = None, notice: str | None = None, reason: str | None = None
) -> Message:
    return Message(re.compile(pattern), action, notice, reason)


_MESSAGES = (
    _message(rf"node {_HOSTS} reason set to: (?P<reason>.*)", "reason"),
    _message(rf"node {_HOSTS} state set to (?P<state>[A-Z_]+)", "state"),
    _message(
        rf"Setting node {_HOSTS} state to (?P<state>[A-Z_]+)(?: with reason: ?(?P<reason>.*))?", "state"
    ),
    _message(rf"Nodes? {_HOSTS} not responding, setting DOWN", "down", reason="Not responding"),
    _message(rf"Node {_HOSTS} unexpectedly rebooted", "down", reason="Node unexpectedly rebooted"),
    _message(rf"node {_HOSTS} not resumed by ResumeTimeout", "down", reason="ResumeTimeout reached"),
    _message(rf"[Nn]ode {_HOSTS} returned to service", "registered"),
    _message(rf"reboot request queued for nodes {_HOSTS}", "reboot", reason="Reboot requested"),
    _message(
        rf"Prolog (?:or job env setup )?failure on node {_HOSTS}", "reason", "prolog_failure", "Prolog error"
    ),
    _message(rf"{_JOB} epilog error on {_HOSTS}", "reason", reason="Epilog error"),
    _message(rf"Prolog launch failure, {_JOB}", notice="prolog_failure"),
    _message(rf"(?:prolog_slurmctld )?{_JOB} prolog exit status (?!0:0)", notice="prolog_failure"),
    _message(rf"Killing {_JOB} on failed node {_HOSTS}", notice="node_failure"),
    _message(rf"requeue (?:job )?{_JOB} due to failure of node {_HOSTS}", notice="node_failure"),
    _message(rf"Removing failed node {_HOSTS} from {_JOB}", notice="node_failure"),
    _message(rf"Batch {_JOB} missing from batch node {_HOSTS}", notice="node_failure"),
    _message(rf"preempted {_JOB} (?:has been|had to be) (?:killed|requeued)", notice="preempted"),
    # Reported after the job's end, so it did not stop the launch.
    _message(
        rf"slurmd error running {_JOB} on node\(s\)={_HOSTS}: (?P<reason>Kill task failed)", "reason", "other"
    ),
    _message(
        rf"slurmd error running {_JOB} on node\(s\)={_HOSTS}: (?P<reason>.*)", "reason", "launch_failure"
    ),
    _message(rf"Killing non-startable batch {_JOB}", notice="launch_failure"),
)
# Every message above holds one of these, so that the other lines can be dropped in bulk.
NEEDLES = [
    *("set to", "Setting node", "setting DOWN", "rebooted", "ResumeTimeout", "returned to service"),
    *("reboot request", "failure", "epilog error", "prolog exit", "failed node", "missing from batch"),
    *("preempted ", "slurmd error", "non-startable", "started on cluster"),
]
_ACTIONS = {
    **dict.fromkeys(("DRAIN", "DRAINING", "FAILING", "INVAL"), "drain"),
    **dict.fromkeys(("DRAINED", "FAIL"), "drained"),
    "DOWN": "down",
    **dict.fromkeys(("IDLE", "ALLOCATED", "MIXED", "COMPLETING", "RESERVED", "MAINT", "PLANNED"), "up"),
}


class Meaning(NamedTuple):
    hosts: str | None
    job_id: str | None
    action: str | None
    notice: str | None
    reason: str | None


def meaning_of(text: str) -> Meaning | None:
    """Patterns hold from the message's start, so that words quoted in a reason are not taken as news."""
    prefix = _PREFIX.match(text)
    for message in _MESSAGES:
        if match := message.pattern.match(text, prefix.end() if prefix else 0):
            found = match.groupdict()
            action = _ACTIONS.get(found["state"]) if message.action == "state" else message.action
            reason = found.get("reason") or message.reason
            return Meaning(found.get("hosts"), found.get("job"), action, message.notice, reason)
    return None
