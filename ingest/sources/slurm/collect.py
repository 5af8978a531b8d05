"""Live collection with sacct, sacctmgr and scontrol."""

import os
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import polars as pl

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import log_follower, node_events, node_listing, reservations, sacct
from gpuledger.ingest.sources.slurm.advice import EVENT_FIELDS, RESERVATION_FIELDS, SACCT_FIELDS
from gpuledger.ingest.sources.slurm.attempts import cover_jobs
from gpuledger.ingest.sources.slurm.commands import output_of
from gpuledger.ingest.sources.slurm.controller_log import cover_drains
from gpuledger.ingest.sources.slurm.layout import Layout, find_layout
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.slurm import NODE_REPORTS
from gpuledger.models.settings.slurm import SlurmSource

# Short queries spare slurmdbd's memory, and stay within the usual MaxQueryTimeRange.
_QUERY_SPAN = timedelta(days=7)
# Polls further apart than this miss too many drains to count as watching.
_LONGEST_POLL_GAP = timedelta(minutes=30)
_UNIT_SEPARATOR = "\x1f"


class _Progress(msgspec.Struct):
    collected_from: datetime
    collected_to: datetime
    polled_since: datetime
    # Each host that was out of service or draining at the last poll, and since when.
    held: dict[str, datetime]


def collect(source: SlurmSource, landing: Landing) -> None:
    landing.options = replace(landing.options, timezone=source.timezone or landing.options.timezone)
    cluster = _cluster_name(source, landing)
    # Named by Slurm, so that a changed prefix keeps its place and two clusters never share one.
    stored = landing.cursor(cluster)
    before = msgspec.json.decode(stored, type=_Progress) if stored else None
    now = landing.options.now.replace(microsecond=0)
    first = since = now - source.history
    if before and before.collected_from <= first:
        first = before.collected_from
        since = max(first, min(before.collected_to, now) - source.overlap)

    with output_of(source, "scontrol", "--all", "show", "node") as listing:
        reports = node_listing.land(node_listing.from_scontrol(listing), landing, cluster)
    listed_at = datetime.now(UTC)
    held = {report["host"]: report["occurred_at"] for report in reports}
    events = _collect_events(source, landing, cluster, since, first, now)
    _land_returns(landing, cluster, before.held if before else {}, held, events, listed_at)
    _collect_reservations(source, landing, cluster, since)
    _collect_jobs(source, landing, cluster, since, now)
    cover_jobs(landing, cluster, first, now)

    polled_since = before.polled_since if before and now - before.collected_to <= _LONGEST_POLL_GAP else now
    cover_drains(landing, cluster, polled_since, now)
    if source.controller_log:
        log_follower.follow(source.controller_log, landing, f"{cluster}/log", cluster, first, now)
    landing.set_cursor(cluster, msgspec.json.encode(_Progress(first, now, polled_since, held)).decode())


def slurm_config(source: SlurmSource) -> dict[str, str]:
    """What `scontrol show config` says. `ClusterName` is there, as accounting spells it."""
    with output_of(source, "scontrol", "show", "config") as file:
        settings = dict(
            re.findall(r"^(\w+) *= (.*)$", file.read_bytes().decode(errors="replace"), re.MULTILINE)
        )
    name: str = settings.get("ClusterName", "").strip()
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise Refusal("`scontrol show config` names no cluster. Check command_prefix and SLURM_CONF.")
    return settings | {"ClusterName": name.lower()}


def _cluster_name(source: SlurmSource, landing: Landing) -> str:
    settings = slurm_config(source)
    hidden = re.findall("jobs|events|nodes|reservations", settings.get("PrivateData", ""))
    if hidden and (source.command_prefix or os.geteuid()):
        landing.notice(
            f"Slurm's PrivateData hides {', '.join(hidden)} from ordinary users. "
            "Unless this user is a Slurm operator, what was collected is incomplete."
        )
    return settings["ClusterName"]


def _collect_jobs(
    source: SlurmSource, landing: Landing, cluster: str, since: datetime, now: datetime
) -> None:
    with output_of(source, "sacct", "--helpformat") as file:
        fields = SACCT_FIELDS + (",FailedNode" if "FailedNode" in file.head().split() else "") + ",Comment"
    command = ("sacct", "-a", "-D", "-P", f"--delimiter={_UNIT_SEPARATOR}", "-M", cluster, "-o", fields)
    while True:
        until = since + _QUERY_SPAN
        with output_of(
            source, *command, "-S", _stamp(since), "-E", "now" if until >= now else _stamp(until)
        ) as file:
            sacct.land_jobs(file, landing)
        if until >= now:
            return
        since = until


def _collect_events(
    source: SlurmSource, landing: Landing, cluster: str, since: datetime, first: datetime, now: datetime
) -> pl.DataFrame:
    with output_of(source, *_show("event", cluster, since, EVENT_FIELDS)) as file:
        rows = node_events.parse(file, _layout(file), landing)
    # The cluster's own row is always open, so without it the events are being withheld.
    if rows["hosts"].count():
        node_events.land(rows, landing, cluster, first, now)
    else:
        landing.notice(
            "sacctmgr shows no events, not even the cluster's own, so node states stay unknown. "
            "Collect as a Slurm operator if PrivateData includes events."
        )
    return rows


def _collect_reservations(source: SlurmSource, landing: Landing, cluster: str, since: datetime) -> None:
    with output_of(source, *_show("reservation", cluster, since, RESERVATION_FIELDS)) as file:
        if file.head().strip():
            reservations.read_table(file, _layout(file), landing)


def _land_returns(
    landing: Landing,
    cluster: str,
    before: dict[str, datetime],
    held: dict[str, datetime],
    events: pl.DataFrame,
    listed_at: datetime,
) -> None:
    """A drain that is called off leaves no event row. It ended no later than this poll."""
    closed = events.filter(pl.col("ended_at").is_not_null()).group_by("nodename").agg(pl.max("ended_at"))
    last_end = dict(closed.iter_rows())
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
