"""Live collection with sacct, sacctmgr and scontrol."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import (
    log_follower,
    node_events,
    node_listing,
    pools,
    reservations,
    sacct,
    topology,
)
from gpuledger.ingest.sources.slurm.access import Access, access_of, slurm_config
from gpuledger.ingest.sources.slurm.advice import EVENT_FIELDS, RESERVATION_FIELDS, SACCT_FIELDS
from gpuledger.ingest.sources.slurm.attempts import cover_jobs
from gpuledger.ingest.sources.slurm.commands import output_of
from gpuledger.ingest.sources.slurm.controller_log import cover_drains
from gpuledger.ingest.sources.slurm.layout import Layout, find_layout
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.slurm import NODE_REPORTS
from gpuledger.models.settings.slurm import SlurmSource

# Polls further apart than this miss too many drains to count as watching.
_LONGEST_POLL_GAP = timedelta(minutes=30)
# Slurm's clock may be ahead of ours.
_CLOCK_SLACK = timedelta(minutes=5)
_UNIT_SEPARATOR = "\x1f"


class _Progress(msgspec.Struct):
    collected_from: datetime
    collected_to: datetime
    polled_since: datetime
    # Each host that was out of service or draining at the last poll, and since when.
    held: dict[str, datetime]
    # From when each subject is known without a gap. What was hidden is absent. Null in older cursors.
    known_from: dict[str, datetime] | None = None


def collect(source: SlurmSource, landing: Landing) -> None:
    landing.options = replace(landing.options, timezone=source.timezone or landing.options.timezone)
    settings = slurm_config(source)
    cluster, access = settings["ClusterName"], access_of(source, settings)
    for subject, file in access.hidden.items():
        landing.notice(
            f"Slurm's {file} hides {subject} from this user, so none are collected. "
            "Collect as an operator: sacctmgr modify user NAME set adminlevel=operator"
        )
    # Named by Slurm, so that a changed prefix keeps its place and two clusters never share one.
    stored = landing.cursor(cluster)
    before = msgspec.json.decode(stored, type=_Progress) if stored else None
    now = landing.options.now.replace(microsecond=0)
    first = min(now - source.history, before.collected_from if before else now)
    spans = {
        subject: _span_to_read(source, access, subject, before, now)
        for subject in ("jobs", "events", "reservations")
        if subject not in access.hidden
    }

    held = None if "nodes" in access.hidden else _collect_nodes(source, landing, cluster, access, now)
    listed_at = datetime.now(UTC)
    _collect_blocks(source, landing, cluster, settings, now)
    ends = _collect_events(source, landing, cluster, *spans["events"], now) if "events" in spans else {}
    if "reservations" in spans:
        _collect_reservations(source, landing, cluster, spans["reservations"][0])
    if "jobs" in spans:
        _collect_jobs(source, landing, cluster, spans["jobs"][0], now, access.query_span)
        cover_jobs(landing, cluster, spans["jobs"][1], now)

    polled_since = now
    if held is not None:
        _land_returns(landing, cluster, before.held if before else {}, held, ends, listed_at)
        if before and now - before.collected_to <= _LONGEST_POLL_GAP:
            polled_since = before.polled_since
        cover_drains(landing, cluster, polled_since, now)
    elif before:
        held = before.held
    if source.controller_log:
        log_follower.follow(source.controller_log, landing, f"{cluster}/log", cluster, first, now)
    known_from = {subject: start for subject, (_, start) in spans.items()}
    progress = _Progress(first, now, polled_since, held or {}, known_from)
    landing.set_cursor(cluster, msgspec.json.encode(progress).decode())


def _span_to_read(
    source: SlurmSource, access: Access, subject: str, before: _Progress | None, now: datetime
) -> tuple[datetime, datetime]:
    """From when to ask for the subject, and from when it will then be known without a gap."""
    since, known_from = now - source.history, None
    if before and before.collected_from <= since:
        known_from = before.collected_from if before.known_from is None else before.known_from.get(subject)
        if known_from:
            since = max(before.collected_from, min(before.collected_to, now) - source.overlap)
    # What slurmdbd has purged would pass for a time without failures.
    kept_from = now - access.kept_for.get(subject, now - since)
    if before and known_from and kept_from <= max(since, before.collected_to):
        return since, known_from
    return since, max(since, kept_from)


def _collect_nodes(
    source: SlurmSource, landing: Landing, cluster: str, access: Access, now: datetime
) -> dict[str, datetime]:
    """Returns each host that is out of service or draining, and since when."""
    with output_of(source, "scontrol", "--all", "show", "node") as listing:
        nodes = list(node_listing.from_scontrol(listing))
    if "partitions" not in access.hidden:
        partitions = {
            node.names: node.partitions.split(",") for node in nodes if node.names and node.partitions
        }
        is_shared = any(len(names) > 1 for names in partitions.values())
        default = _default_partition(source) if is_shared else None
        pools.land(pools.pools_of(partitions, default), landing, cluster, now)
    return {report["host"]: report["occurred_at"] for report in node_listing.land(nodes, landing, cluster)}


def _collect_blocks(
    source: SlurmSource, landing: Landing, cluster: str, settings: dict[str, str], now: datetime
) -> None:
    """With a topology.yaml, TopologyPlugin does not tell whether there are blocks. That came with 25.05."""
    domains = {}
    if "block" in settings.get("TopologyPlugin", "") or settings.get("SLURM_VERSION", "") >= "25":
        try:
            with output_of(source, "scontrol", "show", "topology") as file:
                domains = topology.domains_in(file, landing)
        except Refusal as refusal:
            landing.notice(f"NVLink domains were not read. {refusal}")
            return
    topology.land_if_changed(domains, landing, cluster, now)


def _default_partition(source: SlurmSource) -> str | None:
    with output_of(source, "scontrol", "--all", "--oneliner", "show", "partition") as file:
        found = (re.match(r"PartitionName=(\S+) .* Default=YES", line) for line in file.lines())
        return next((match[1] for match in found if match), None)


def _collect_jobs(
    source: SlurmSource, landing: Landing, cluster: str, since: datetime, now: datetime, span: timedelta
) -> None:
    with output_of(source, "sacct", "--helpformat") as file:
        fields = SACCT_FIELDS + (",FailedNode" if "FailedNode" in file.head().split() else "") + ",Comment"
    command = ("sacct", "-a", "-D", "-P", f"--delimiter={_UNIT_SEPARATOR}", "-M", cluster, "-o", fields)
    while since <= now:
        # An end of "now" would move on while we ask, and could make the span too long for slurmdbd.
        until = min(since + span, datetime.now(UTC) + _CLOCK_SLACK)
        with output_of(source, *command, "-S", _stamp(since), "-E", _stamp(until)) as file:
            sacct.land_jobs(file, landing)
        since += span


def _collect_events(
    source: SlurmSource, landing: Landing, cluster: str, since: datetime, first: datetime, now: datetime
) -> dict[str, datetime]:
    """Returns when each node's last closed row ended."""
    with output_of(source, *_show("event", cluster, since, EVENT_FIELDS)) as file:
        rows = node_events.parse(file, _layout(file), landing)
    # The cluster's own row is always open, so without it the events are being withheld.
    if rows["hosts"].count():
        node_events.land(rows, landing, cluster, first, now)
    else:
        landing.notice(
            "sacctmgr shows no events, not even the cluster's own, so node states stay unknown. "
            "Check that the cluster is registered with slurmdbd."
        )
    closed = rows.filter(pl.col("ended_at").is_not_null()).group_by("nodename").agg(pl.max("ended_at"))
    return dict(closed.iter_rows())


def _collect_reservations(source: SlurmSource, landing: Landing, cluster: str, since: datetime) -> None:
    with output_of(source, *_show("reservation", cluster, since, RESERVATION_FIELDS)) as file:
        if file.head().strip():
            reservations.read_table(file, _layout(file), landing)


def _land_returns(
    landing: Landing,
    cluster: str,
    before: dict[str, datetime],
    held: dict[str, datetime],
    last_end: dict[str, datetime],
    listed_at: datetime,
) -> None:
    """A drain that is called off leaves no event row. It ended no later than this poll."""
    returns = [
        {
            "cluster": cluster,
            "host": host,
            "occurred_at": listed_at,
            "action": "up",
            "is_logged": False,
            "message": "No longer listed as draining or down",
        }
        for host, since in before.items()
        if host not in held and last_end.get(host, since) <= since
    ]
    landing.add(NODE_REPORTS, returns)


def _show(entity: str, cluster: str, since: datetime, fields: str) -> tuple[str, ...]:
    return (
        "sacctmgr",
        "show",
        entity,
        "-P",
        f"clusters={cluster}",
        f"start={_stamp(since)}",
        f"format={fields}",
    )


def _layout(file: InputFile) -> Layout:
    if layout := find_layout(file.head()):
        return layout
    raise Refusal(f"{file.name} printed no table. Check that command_prefix passes its output through.")


def _stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S")
