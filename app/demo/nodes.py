"""A host's state in Slurm, with the log lines and event rows that each change leaves."""

from gpuledger.app.demo.fleet import Attempt, Blame, Host
from gpuledger.app.demo.scheduler import Scheduler
from gpuledger.app.demo.world import NodeEvent, World


class Nodes:
    def __init__(self, world: World, scheduler: Scheduler) -> None:
        self._world = world
        self._scheduler = scheduler
        self._draining: dict[Host, tuple[str, str]] = {}
        self._open: dict[Host, NodeEvent] = {}
        scheduler.on_end.append(self._finish_drains)

    def is_out(self, host: Host) -> bool:
        return host in self._open

    def drain(self, host: Host, reason: str) -> None:
        self._update(host, reason, "DRAINING" if host.running else "DRAINED")
        self._empty(host, "DRAIN", reason)

    def drain_after_prolog(self, host: Host) -> None:
        self._world.controller_says(
            "error: validate_node_specs: "
            f"Prolog or job env setup failure on node {host.name}, draining the node"
        )
        self._world.controller_says(f"drain_nodes: node {host.name} state set to DRAIN")
        self._empty(host, "DRAIN", "Prolog error")

    def request_reboot(self, host: Host, reason: str) -> None:
        self._world.controller_says(f"reboot request queued for nodes {host.name}")
        self._empty(host, "BOOT^", f"{reason} : reboot issued")

    def set_down(self, host: Host, reason: str, state: str = "DOWN", blame: Blame | None = None) -> None:
        host.takes_work = False
        self._draining.pop(host, None)
        self._record(host, state, reason)
        for attempt in list(host.running):
            job = attempt.job
            self._world.controller_says(
                f"requeue job JobId={job.id} due to failure of node {host.name}"
                if job.may_requeue
                else f"Killing JobId={job.id} on failed node {host.name}"
            )
            self._scheduler.end(attempt, "NODE_FAIL", blame=blame)
        if state == "DOWN*":
            self._world.controller_says(f"error: Nodes {host.name} not responding, setting DOWN")
        else:
            self._update(host, reason, "DOWN")

    def resume(self, host: Host) -> None:
        event = self._open.pop(host)
        event.ended_at = self._world.now
        self._world.controller_says(
            f"node {host.name} returned to service"
            if event.state in ("BOOT^", "DOWN*")
            else f"update_node: node {host.name} state set to IDLE"
        )
        host.takes_work = True
        self._scheduler.wake(host.pool)

    def _update(self, host: Host, reason: str, state: str) -> None:
        self._world.controller_says(f"update_node: node {host.name} reason set to: {reason}")
        self._world.controller_says(f"update_node: node {host.name} state set to {state}")

    def _empty(self, host: Host, state: str, reason: str) -> None:
        """Record that a draining host is empty: the event table gets its row only then."""
        host.takes_work = False
        if host.running:
            self._draining[host] = state, reason
        else:
            self._record(host, state, reason)

    def _finish_drains(self, attempt: Attempt) -> None:
        for host in attempt.held:
            if host in self._draining and not host.running:
                self._record(host, *self._draining.pop(host))

    def _record(self, host: Host, state: str, reason: str) -> None:
        if host in self._open:
            self._open[host].ended_at = self._world.now
        self._open[host] = NodeEvent(host, state, reason, self._world.now)
        self._world.node_events.append(self._open[host])
