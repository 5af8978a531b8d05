"""`sacctmgr show event`: when nodes were out of service, and which nodes the cluster had."""

from datetime import datetime, timedelta

import polars as pl

from gpuledger.ingest.impossible_times import EARLIEST, credible_span
from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.sources.slurm import fields, node_states
from gpuledger.ingest.sources.slurm.advice import SAVE_EVENTS
from gpuledger.ingest.sources.slurm.layout import Layout
from gpuledger.ingest.sources.slurm.tabular import records
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables.common import COVERAGE
from gpuledger.models.ledger.tables.slurm import NODE_EVENTS, NODE_SIZES, ROSTERS

_COLUMNS = {
    *("cluster", "nodename", "start", "end", "duration"),
    *("state", "stateraw", "reason", "tres", "clusternodes"),
}
_STATE = pl.Struct(
    {"state": pl.String} | dict.fromkeys(("is_planned", "is_off", "has_drain_flag"), pl.Boolean)
)


def read(file: InputFile, layout: Layout, landing: Landing) -> None:
    rows = parse(file, layout, landing)
    options = landing.options
    for (cluster,), own in rows.group_by("cluster"):
        earliest, latest = credible_span(own["started_at"], len(own), options.now) or (EARLIEST, options.now)
        # A cluster's own row may be open for years before its first event.
        usual = own.filter(pl.col("started_at").is_between(earliest, latest) | pl.col("nodename").is_null())
        last = _window_end(usual, options.until)
        first = options.since or fields.safe_start(usual["started_at"], usual["ended_at"], last)
        land(own, landing, cluster, first, last)
        if not (options.since and options.until):
            landing.notice(
                f"Node states are taken as known from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} "
                "UTC. If you asked sacctmgr for another span, pass it as --from and --to."
            )
        if not own["hosts"].count():
            landing.notice(f"It does not list the cluster's nodes, so some may be left out. {SAVE_EVENTS}")


def parse(file: InputFile, layout: Layout, landing: Landing) -> pl.DataFrame:
    titles = {"NodeName": "nodename", "Start": "start", "End": "end"}
    if missing := [title for title, name in titles.items() if not layout.has(name)]:
        raise Refusal(f"It has no {' or '.join(missing)} column. {SAVE_EVENTS}")
    if not (layout.has("state") or layout.has("stateraw")):
        raise Refusal(f"It has no State column. {SAVE_EVENTS}")
    empty = pl.DataFrame(schema={**dict.fromkeys(_COLUMNS, pl.String), "line": pl.Int64})
    frame = pl.concat([empty, *records(file, layout, _COLUMNS, landing)], how="diagonal")
    clock = fields.Clock(landing, SAVE_EVENTS)
    frame = clock.with_span(frame, fields.duration_seconds(frame["duration"]))
    spellings = frame.select("state", fields.whole_number("stateraw")).rows()
    states = [node_states.of_event(*spelling) for spelling in spellings]
    for spelling in spellings:
        for part in node_states.unknown_parts(*spelling):
            landing.unrecognised("Slurm node state", part)
    frame = frame.with_columns(
        verdict="state",
        nodes=fields.host_lists(frame["nodename"], SAVE_EVENTS),
        hosts=fields.host_lists(frame["clusternodes"], SAVE_EVENTS),
        gpus=fields.gpu_counts(frame["tres"]),
        seen_open_at=pl.when(pl.col("ended_at").is_null()).then(
            pl.col("started_at") + pl.duration(seconds="seconds")
        ),
    ).with_columns(pl.Series(states, dtype=_STATE).struct.unnest())
    is_node = pl.col("nodename").is_not_null()
    is_about_a_node = ~pl.col("reason").str.contains("(?i)slurmctld|cluster")
    faults = {
        "its Start is not a time": pl.col("started_at").is_null(),
        "its End is not a time": fields.is_unreadable("end", "ended_at"),
        **clock.impossible(frame, started_at="Start", ended_at="End", seen_open_at="Start plus Duration"),
        "it ends before it starts": pl.col("ended_at") < pl.col("started_at"),
        "its NodeName is not a host name": is_node & pl.col("nodes").is_null(),
        "it has a State but no NodeName": ~is_node & pl.col("verdict").is_not_null() & is_about_a_node,
        "it has no State": is_node & pl.col("state").is_null(),
        "its Cluster Nodes is not a host list": pl.col("clusternodes").is_not_null()
        & pl.col("hosts").is_null(),
    }
    return fields.without_faulty(frame, faults, landing)


def land(rows: pl.DataFrame, landing: Landing, cluster: str | None, first: datetime, last: datetime) -> None:
    """One cluster's rows, from a query that covered `first` to `last`."""
    nodes = rows.filter(pl.col("nodename").is_not_null()).explode("nodes").rename({"nodes": "host"})
    landing.add(NODE_EVENTS, nodes.select("cluster", "line", *NODE_EVENTS.fields))
    wholes = rows.filter(pl.col("nodename").is_null())
    rosters = wholes.filter(pl.col("hosts").is_not_null()).with_columns(
        listed_at=pl.coalesce("ended_at", "seen_open_at", pl.max_horizontal("started_at", pl.lit(last))),
        is_closed=pl.col("ended_at").is_not_null(),
        covered_from=pl.lit(first),
        gpus=pl.when(~pl.col("tres").str.contains(fields.MIG_INSTANCE)).then("gpus"),
    )
    landing.add(ROSTERS, rosters.select("cluster", "line", *ROSTERS.fields))
    # Until GPUs are a tracked resource, a TRES without them does not mean none.
    tracked_from = fields.earliest(rows.filter(pl.col("gpus") > 0)["started_at"])
    is_tracked = pl.col("started_at") >= tracked_from if tracked_from else pl.lit(False)
    sized = nodes.filter(pl.col("gpus").is_not_null() & is_tracked)
    sizes = sized.with_columns(
        model=pl.Series([fields.node_model_in(text) for text in sized["tres"]], dtype=pl.String),
        observed_at="started_at",
    )
    landing.add(NODE_SIZES, sizes.select("cluster", "line", *NODE_SIZES.fields), counted=False)
    # Nothing is known from before the cluster was registered.
    first = max(first, fields.earliest(wholes["started_at"]) or first)
    _land_coverage(wholes.filter(pl.col("state") == "down"), landing, cluster, first, last)


def _land_coverage(
    silences: pl.DataFrame, landing: Landing, cluster: str | None, first: datetime, last: datetime
) -> None:
    """A cluster row that is down means that the controller was away, and saw no node fail."""
    spans = []
    for start, end in silences.sort("started_at").select("started_at", "ended_at").iter_rows():
        spans.append((first, min(start, last)))
        first = max(first, end or last)
        landing.notice("Time in which slurmctld was not running counts as unknown; sreport calls it down.")
    rows = [
        {"cluster": cluster, "subject": "state", "started_at": start, "ended_at": end}
        for start, end in [*spans, (first, last)]
        if start < end
    ]
    landing.add(COVERAGE, rows, counted=False)


def _window_end(rows: pl.DataFrame, until: datetime | None) -> datetime:
    if taken_at := fields.latest(rows["seen_open_at"]):
        return min(taken_at, until or taken_at)
    if until:
        return until
    # Rows are not clipped at the end either: only the last start is surely inside the window.
    starts, ends = rows["started_at"], rows["ended_at"]
    first, last = fields.earliest(starts), fields.latest(starts)
    assert first and last
    slack = max(timedelta(days=1), (last - first) / len(rows))
    return fields.latest(starts, ends.filter(ends <= last + slack)) or last
