"""Follows one kind of object in the background, and holds what it saw until the ledger has it."""

import hashlib
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import msgspec

from gpuledger.ingest.sources.k8s.client import Expired, Resource
from gpuledger.ingest.sources.k8s.observations import Observation, observe
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables import k8s

CATCH_UP_SECONDS = 2
WATCH_SECONDS = 10
RETRY_SECONDS = 2
QUIET_SECONDS = 0.5
# If rounds keep failing, stop here; the next watcher starts from what the ledger has.
MAX_HELD = 1_000_000
_NOT_NODE_STATE = ("version", "stamped_at", "seen_at", "not_before")


class Position(msgspec.Struct):
    """The cursor: how far one kind has been followed."""

    version: int | None = None
    # Every change from `since` to `through` has been seen.
    since: datetime | None = None
    through: datetime | None = None
    # By uid, a node's name and a digest of its state, to drop heartbeats and to notice a deletion.
    nodes: dict[str, tuple[str, str]] = msgspec.field(default_factory=dict)
    # Which watcher handed over how many observations.
    watcher: str = ""
    handed: int = 0


@dataclass(frozen=True)
class Changes:
    observations: list[Observation]
    spans: list[tuple[datetime, datetime]]
    position: Position


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Watcher:
    def __init__(
        self, resource: Resource, kind: str, start: Position, placement_taints: Sequence[str]
    ) -> None:
        self._resource = resource
        self._kind = kind
        self._placement_taints = placement_taints
        self._origin = (start.watcher, start.handed)
        self._position = msgspec.structs.replace(
            start, nodes=dict(start.nodes), watcher=uuid4().hex, handed=0
        )
        self._held: list[Observation] = []
        self._dropped = 0
        self._ended_spans: list[tuple[datetime, datetime]] = []
        self._is_current = False
        self._failure: Exception | None = None
        self._progressed_at = time.monotonic()
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch {kind}", daemon=True)
        self._thread.start()

    def continues(self, committed: Position) -> bool:
        """Whether what it holds follows on from what this ledger has."""
        if self._stopping.is_set():
            return False
        if committed.watcher == self._position.watcher:
            return self._thread.is_alive() and committed.handed >= self._dropped
        is_origin = (committed.watcher, committed.handed) == self._origin
        return self._thread.is_alive() and is_origin and not self._dropped

    def changes_since(self, committed: Position, patience_seconds: float) -> Changes:
        """All that `committed` lacks. It is kept until a later call shows that it was committed."""
        with self._changed:
            while not (self._is_current or self._failure):
                if time.monotonic() - self._progressed_at > patience_seconds:
                    raise Refusal(
                        f"The API server is not sending its {self._kind}s. Check it, or raise `timeout`."
                    )
                self._changed.wait(1)
            if self._failure:
                raise self._failure
            if committed.watcher == self._position.watcher:
                del self._held[: committed.handed - self._dropped]
                self._dropped = committed.handed
            position = msgspec.structs.replace(
                self._position, nodes=dict(self._position.nodes), handed=self._dropped + len(self._held)
            )
            spans = [span for span in self._ended_spans if not committed.since or span[0] >= committed.since]
            return Changes(list(self._held), spans + self._span(), position)

    def reconnect(self, resource: Resource) -> None:
        self._resource = resource

    def stop(self) -> None:
        self._stopping.set()

    def _span(self) -> list[tuple[datetime, datetime]]:
        since, through = self._position.since, self._position.through
        return [(since, through)] if since and through else []

    def _run(self) -> None:
        must_list = self._position.version is None
        while not self._stopping.is_set() and len(self._held) < MAX_HELD:
            try:
                if must_list:
                    self._list()
                    must_list = False
                self._watch()
            except Expired:
                self._set_current(False)
                if must_list:
                    self._stopping.wait(RETRY_SECONDS)
                must_list = True
            except Exception as error:
                self._set_current(False, error)
                self._stopping.wait(RETRY_SECONDS)

    def _set_current(self, is_current: bool, failure: Exception | None = None) -> None:
        with self._changed:
            self._is_current, self._failure, self._progressed_at = is_current, failure, time.monotonic()
            if is_current:
                self._position.through = _now()
            self._changed.notify_all()

    def _list(self) -> None:
        listed_at, paused_at = _now(), self._position.through
        circumstances = {"via": "server", "is_deleted": False, "seen_at": listed_at, "not_before": paused_at}
        if self._kind == "Pod":
            circumstances["listed_at"] = listed_at
        found: list[Observation] = []
        uids, version = set(), 0
        for version, items in self._resource.pages():  # noqa: B007
            found += (observe(self._kind, item, circumstances, self._placement_taints) for item in items)
            uids |= {item["metadata"]["uid"] for item in items}
            self._set_current(False)
        for uid in self._position.nodes.keys() - uids:
            gone = {"uid": uid, "host": self._position.nodes[uid][0], "version": version, "is_deleted": True}
            found.append(Observation([(k8s.NODES, circumstances | gone)]))
        if self._kind == "Pod":
            listing = {"listed_at": listed_at, "proves_gone_before": listed_at, "not_before": paused_at}
            found.append(Observation([(k8s.POD_LISTINGS, listing)]))
        with self._changed:
            self._ended_spans += self._span()
            for observation in found:
                self._hold(observation)
            self._position.version, self._position.since = version, listed_at
            self._set_current(True)

    def _watch(self) -> None:
        version = self._position.version or 0
        target = version if self._is_current else self._resource.newest_version()
        if target < version:
            # A restored or rebuilt cluster; its server would wait in silence for that version.
            raise Expired
        heard_at = time.monotonic()
        seconds = WATCH_SECONDS if self._is_current else CATCH_UP_SECONDS
        if not self._is_current:
            self._set_current(False)
        for change, reached, content in self._resource.changes(version, seconds):
            with self._changed:
                if change != "BOOKMARK":
                    self._hold(self._observe_change(change, content))
                    heard_at = time.monotonic()
                self._position.version = reached
                self._set_current(self._is_current or reached >= target)
            if self._stopping.is_set():
                return
        # A server sends its backlog without a pause, so silence means that there is no more.
        if time.monotonic() - heard_at >= QUIET_SECONDS:
            self._set_current(True)
        else:
            self._stopping.wait(QUIET_SECONDS / 5)

    def _observe_change(self, change: str, content: Any) -> Observation:
        circumstances = {
            "via": "server",
            "is_deleted": change == "DELETED",
            "seen_at": _now() if self._is_current else None,
            "not_before": None if self._is_current else self._position.through,
        }
        return observe(self._kind, content, circumstances, self._placement_taints)

    def _hold(self, observation: Observation) -> None:
        if self._kind == "Node" and observation.facts:
            row, known = observation.facts[0][1], self._position.nodes
            state = repr(sorted(item for item in row.items() if item[0] not in _NOT_NODE_STATE))
            entry = (row["host"], hashlib.sha256(state.encode()).hexdigest()[:16])
            if known.get(row["uid"]) == entry:
                return
            known[row["uid"]] = entry
            if row["is_deleted"]:
                del known[row["uid"]]
        if observation.facts or observation.problem:
            self._held.append(observation)
