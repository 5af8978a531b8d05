"""Collects from a live API server. Watchers keep running between rounds, as disrupted pods soon vanish."""

import msgspec

from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.k8s.client import Resource, Unavailable, api_client
from gpuledger.ingest.sources.k8s.observations import KINDS, land
from gpuledger.ingest.sources.k8s.watcher import CATCH_UP_SECONDS, Position, Watcher
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import COVERAGE
from gpuledger.models.settings.kubernetes import KubernetesSource

SUBJECTS = {"Node": ("state", "drains"), "Pod": ("jobs",)}
# Kinds that a cluster may lack, or an older role may not allow. Each round asks for them again.
OPTIONAL_KINDS = ("RayJob", "ResourceSlice")
_watchers: dict[tuple[str, str], Watcher] = {}


def collect(source: KubernetesSource, landing: Landing) -> None:
    names = {kind: f"{source.name}/{kind}" for kind in KINDS}
    committed = {
        kind: msgspec.json.decode(landing.cursor(names[kind]) or "{}", type=Position) for kind in KINDS
    }
    watchers = {kind: _watcher(source, kind, committed[kind]) for kind in KINDS}
    has_ray = has_idle_gpus = False
    for kind, watcher in watchers.items():
        landing.options.progress(f"Collecting {kind.lower()}s from {source.name}")
        try:
            changes = watcher.changes_since(
                committed[kind], 2 * source.timeout.total_seconds() + CATCH_UP_SECONDS
            )
        except Refusal as refusal:
            if kind in OPTIONAL_KINDS and isinstance(refusal, Unavailable):
                watcher.stop()
                if kind == "RayJob" and has_ray:
                    landing.notice(f"Whether RayJobs succeeded is not known. {refusal}")
                if kind == "ResourceSlice" and has_idle_gpus:
                    landing.notice(f"A node offers no GPU, and whether it uses DRA is not known. {refusal}")
                continue
            # The kubeconfig may be mended, or its credentials renewed, while the watchers retry.
            api = api_client(source)
            for each_kind, each in watchers.items():
                each.reconnect(Resource(api, each_kind, source.timeout.total_seconds()))
            raise
        land(changes.observations, landing)
        rows = [row for each in changes.observations for _, row in each.facts]
        has_ray |= any(row.get("part") == "ray-head" for row in rows)
        has_idle_gpus |= any(row.get("awaits_plugin") and row["gpu_allocatable"] == 0 for row in rows)
        spans = [
            {"subject": subject, "started_at": since, "ended_at": through}
            for subject in SUBJECTS.get(kind, ())
            for since, through in changes.spans
        ]
        landing.add(COVERAGE, spans, counted=False)
        if kind in SUBJECTS and committed[kind].since and len(changes.spans) > 1:
            landing.notice(
                "The watch had expired, so the time since it last ran is unknown. "
                "Keep `gpuledger sync --every 1m` running to miss nothing."
            )
        landing.set_cursor(names[kind], msgspec.json.encode(changes.position).decode())


def stop_watching() -> None:
    while _watchers:
        _watchers.popitem()[1].stop()


def _watcher(source: KubernetesSource, kind: str, committed: Position) -> Watcher:
    key = (source.model_dump_json(), kind)
    if key in _watchers and not _watchers[key].continues(committed):
        _watchers.pop(key).stop()
    if key not in _watchers:
        resource = Resource(api_client(source), kind, source.timeout.total_seconds())
        _watchers[key] = Watcher(resource, kind, committed, source.placement_taints)
    return _watchers[key]
