"""Figures of what happened when: on one host, and across the hosts of one job."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from plotly.graph_objects import Bar, Figure, Scatter

from gpuledger.dashboards.charts.figures import figure, label, local, time_axis
from gpuledger.dashboards.charts.palette import ACCENT, CAUSE_COLOURS, FAINT, MUTED, STATE_COLOURS
from gpuledger.dashboards.kit.view import View
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import format_time
from gpuledger.queries.browse.host import HostHistory, HostSpan
from gpuledger.queries.postmortem import AttemptReport
from gpuledger.queries.scope import Row, by_group

MOST_DRAWN = 400
MOST_JOB_LANES = 8
MOST_HOST_LANES = 6
_SYMBOLS = {"fatal": "x", "warning": "triangle-up", "boot": "line-ns-open", "repair": "diamond"}
_PHASE_SYMBOLS = {
    "first fault": "x",
    "cascade": "diamond",
    "warning": "triangle-up",
    "clean-up": "circle-open",
}


def _bars(view: View, name: str, colour: str, rows: Sequence[Row]) -> Bar:
    return Bar(
        name=name,
        legendgroup=name,
        orientation="h",
        base=[local(view, row["since"]) for row in rows],
        x=[(local(view, row["until"]) - local(view, row["since"])).total_seconds() * 1000 for row in rows],
        y=[row["lane"] for row in rows],
        width=[row.get("width", 0.7) for row in rows],
        # The outline keeps a short span visible in a long period.
        marker={"color": colour, "line": {"color": colour, "width": 0 if name in ("up", "unknown") else 1}},
        hovertext=[row["text"] for row in rows],
        hoverinfo="text",
    )


def _markers(view: View, name: str, rows: Sequence[Row], **marker: Any) -> Scatter:
    return Scatter(
        name=name,
        mode="markers",
        x=[local(view, row["occurred_at"]) for row in rows],
        y=[row["lane"] for row in rows],
        marker={"size": 11, **marker},
        hovertext=[label(row["what"], format_time(row["occurred_at"], view.zone)) for row in rows],
        hoverinfo="text",
        cliponaxis=False,
    )


def _lanes(traces: Sequence[Any], x: dict[str, Any], names: dict[float, str], depth: float) -> Figure:
    y = {"tickvals": list(names), "ticktext": list(names.values()), "range": [depth + 0.6, -0.6]}
    # On a phone the legend takes a line for every two entries.
    height = int(130 + 10 * len(traces) + 36 * (depth + 1))
    chart = figure(traces, {**x, "showgrid": True}, {**y, "showgrid": False}, height)
    return chart.update_layout(barmode="overlay", showlegend=True, legend={"font_size": 11, "maxheight": 200})


def host_timeline(view: View, span: HostSpan, history: HostHistory, blocker: str | None = None) -> Figure:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in history.states:
        is_down = row["state"] == "down"
        name = f"down: {row['cause']}" if is_down else row["state"]
        colour = CAUSE_COLOURS[row["cause"]] if is_down else STATE_COLOURS[row["state"]]
        length = format_duration((row["ended_at"] - row["started_at"]).total_seconds())
        text = label(f"{name} for {length}", format_time(row["started_at"], view.zone), row["reason"])
        groups.setdefault((name, colour), []).append(
            {"since": row["started_at"], "until": row["ended_at"], "lane": 0, "text": text}
        )
    free_at: list[datetime] = []
    stays = sorted(history.stays, key=lambda row: row["job_id"] != blocker)[:MOST_DRAWN]
    for row in sorted(stays, key=lambda row: row["started_at"]):
        since, until = max(row["started_at"], span.since), min(row["ended_at"] or span.until, span.until)
        lane = next((index for index, at in enumerate(free_at) if at <= since), len(free_at))
        free_at[lane : lane + 1] = [until]
        kind = (
            (f"job failed: {row['cause']}", CAUSE_COLOURS[row["cause"]]) if row["cause"] else ("job", FAINT)
        )
        text = label(f"Job {row['job_id']}", row["name"], row["user"], row["state"])
        groups.setdefault(("blocking job", ACCENT) if row["job_id"] == blocker else kind, []).append(
            {
                "since": since,
                "until": until,
                "lane": 2 + lane % MOST_JOB_LANES / 2,
                "width": 0.38,
                "text": text,
            }
        )
    traces = [_bars(view, name, colour, rows) for (name, colour), rows in groups.items()]
    for role, rows in by_group(history.events[:MOST_DRAWN], "role").items():
        colours = [CAUSE_COLOURS.get(row["cause"], MUTED) for row in rows]
        name = role if role in ("boot", "warning", "repair") else f"{role} incident"
        placed = [{**row, "lane": 1} for row in rows]
        traces.append(_markers(view, name, placed, symbol=_SYMBOLS.get(role, "circle-open"), color=colours))
    names: dict[float, str] = {0: "State", 1: "Events" if history.events else "No known<br>events"} | (
        {2: "Jobs"} if stays else {}
    )
    depth = 2 + (min(len(free_at), MOST_JOB_LANES) - 1) / 2 if stays else 1
    return _lanes(traces, time_axis(view, span.since, span.until), names, depth)


def attempt_timeline(view: View, report: AttemptReport, since: datetime, until: datetime) -> Figure:
    """A figure with a lane for each of an attempt's hosts.

    The culprit first, then the hosts that said anything. Those that do not fit share the last lane.
    """
    moments = [vars(moment) for moment in report.timeline if moment.occurred_at and moment.phase != "job"]
    with_events = {row["host"] for row in moments}
    hosts = sorted(report.hosts, key=lambda host: (host != report.culprit_host, host not in with_events))
    names = [label(host) for host in hosts[:MOST_HOST_LANES]]
    if len(hosts) > MOST_HOST_LANES:
        names.append(f"{len(hosts) - MOST_HOST_LANES:,} more hosts")
    lane_of: dict[str | None, int] = {host: min(index, MOST_HOST_LANES) for index, host in enumerate(hosts)}
    runs = [
        {"since": since, "until": until, "lane": lane, "width": 0.3, "text": ""} for lane in range(len(names))
    ]
    if any(row["host"] not in lane_of for row in moments):
        names.append("no host named")
    traces = [_bars(view, "running", FAINT, runs)]
    for phase, rows in by_group(moments, "phase").items():
        placed = [{**row, "lane": lane_of.get(row["host"], len(names) - 1)} for row in rows[:MOST_DRAWN]]
        is_first = phase == "first fault"
        colour = CAUSE_COLOURS.get(report.cause or "", MUTED) if is_first else MUTED
        symbol = _PHASE_SYMBOLS.get(phase, "circle")
        traces.append(_markers(view, phase, placed, symbol=symbol, color=colour, size=15 if is_first else 9))
    times = [since, until, *(row["occurred_at"] for row in moments)]
    margin = (max(times) - min(times)) / 30
    x = time_axis(view, min(times) - margin, max(times) + margin)
    return _lanes(traces, x, dict(enumerate(names)), len(names) - 1)
