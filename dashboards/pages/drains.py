"""Where does drain time go?"""

from collections.abc import Sequence

from gpuledger.dashboards.charts.figures import survival
from gpuledger.dashboards.kit.blocks import Blocks, Chart, Columns, Control, Toolbar
from gpuledger.dashboards.kit.coverage import STATES
from gpuledger.dashboards.kit.markup import Card, answer, cards, facts, heading, link, note, notice
from gpuledger.dashboards.kit.parts import (
    around,
    as_rows,
    filter_note,
    stays_table,
    timeline,
    to_load,
    view_tabs,
)
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, reason_words
from gpuledger.models.errors import Refusal
from gpuledger.models.text.durations import format_duration, parse_duration
from gpuledger.models.text.tabular import Row, counted, format_time
from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.browse.host import HostSpan
from gpuledger.queries.browse.lists import drain_holders, find_drain
from gpuledger.queries.drains import DrainTimes, deadline_effect, drain_times, jobs_killed, slowest_drains

TABS = {"summary": "Where the time goes", "list": "Every drain", "deadline": "Try a deadline"}
_DEADLINES = ("10s", "1m", "5m", "15m", "30m", "1h", "2h", "4h", "6h", "8h", "12h", "1d", "2d", "4d", "7d")
_PHASES = {
    "detect": "Detect: fault to request",
    "drain": "Drain: until the last job left",
    "repair": "Repair: until the last boot",
    "return": "Return: until back in service",
}


def page(view: View) -> Blocks:
    if view.get("host"):
        yield from _one_drain(view)
        return
    times, tab = view.ask(drain_times), view.choice("view", TABS)
    drains = [
        {**row, "status": "open" if row["is_open"] else "drained" if row["drained_at"] else "called off"}
        for row in as_rows(view.ask(slowest_drains, MOST_ROWS))
    ]
    aside = (
        f"{counted(times.idle, 'drain')} of idle hosts took no time and are left out." if times.idle else ""
    )
    if not times.count:
        yield answer(
            "No drain of a busy host began in this period."
            if times.idle or drains
            else "Drain time is not measurable.",
            aside,
        )
        if times.not_measurable or not (times.idle or drains):
            yield notice(to_load(view).drains)
        if drains:
            yield heading("Open drains")
            yield _table(view, "open", drains)
        return
    yield answer(_verdict(times), f"{counted(times.count, 'drain')} of busy hosts. {aside}")
    yield cards(
        *(_percentile_card(view, times, drains, name) for name in ("p50", "p90", "p99")),
        Card(
            "Open now",
            f"{times.open:,}",
            "Still waiting for a job.",
            view.link("drains", view="list", status="open"),
        ),
        Card(
            "GPU-hours stranded",
            amount(times.stranded_gpu_hours),
            "Idle while their host waited.",
            view.link("drains", view="list", drains_sort="-stranded_gpu_hours"),
        ),
    )
    if times.not_measurable:
        yield notice(
            f"{counted(times.not_measurable, 'more drain')} could not be timed. {to_load(view).drains}"
        )
    yield from STATES.warning(view, "Drains in the rest may be missing.")
    if times.is_too_few:
        yield note("There are too few drains for these percentiles to say much.")
    yield view_tabs(view, TABS, tab)
    if tab == "summary":
        yield from _summary(view, times, drains)
    elif tab == "list":
        yield from _list(view, drains)
    else:
        yield from _deadline(view, times, drains)


def _requested_in_period(view: View, drains: Sequence[Row]) -> list[Row]:
    """Without the open drains of earlier periods, which are listed but not counted."""
    return [row for row in drains if not view.scope.since or row["requested_at"] >= view.scope.since]


def _list(view: View, drains: Sequence[Row]) -> Blocks:
    user, status = view.get("user"), view.get("status")
    yield from filter_note(view, {"user": user, "status": status})
    if view.get("least"):
        least = view.number("least", 0, 0, 1e10)
        drains = [row for row in _requested_in_period(view, drains) if row["waited_seconds"] >= least]
        yield note(f"Only drains that took {format_duration(least)} or more.")
    rows = [row for row in drains if user in (None, row["blocking_user"]) and status in (None, row["status"])]
    yield _table(view, "drains", rows, 25)


def _verdict(times: DrainTimes) -> str:
    if times.p50_seconds is None:
        return (
            f"Most drains have not finished; the longest has waited {format_duration(times.longest_seconds)}."
        )
    tail = times.p99_seconds
    slowest = (
        f"over {format_duration(times.longest_seconds)}"
        if tail is None
        else f"{format_duration(tail)} or more"
    )
    return (
        f"Half of drains finish within {format_duration(times.p50_seconds)}; the slowest 1% take {slowest}."
    )


def _link(view: View, drain: Row) -> str:
    return view.link_into("drains", drain["cluster"], host=drain["host"], at=drain["requested_at"])


def _blocker_link(view: View, drain: Row) -> str | None:
    """A link to the very attempt that held the drain. None if only its pod is on record."""
    which = {name: drain[f"blocking_{name}"] for name in ("job_id", "attempt", "job_submitted_at")}
    return view.job_link({**drain, **which}) if which["attempt"] else None


def _time_limit(row: Row) -> str:
    return "none" if row["is_unlimited"] else format_duration(row["time_limit_seconds"])


def _percentile_card(view: View, times: DrainTimes, drains: Sequence[Row], name: str) -> Card:
    """A card that opens the drain on that percentile, or the longest when it is not reached."""
    seconds = getattr(times, f"{name}_seconds")
    waited = times.longest_seconds if seconds is None else seconds
    drain = next((row for row in drains if row["waited_seconds"] == waited), None)
    target = _link(view, drain) if drain else view.link("drains", view="list")
    if seconds is None:
        return Card(name, f"> {format_duration(waited)}", "Not reached: the longest are unfinished.", target)
    low, high = times.intervals_seconds[name]
    interval = f"{format_duration(low)} {'or more' if high is None else f'to {format_duration(high)}'}"
    return Card(name, format_duration(seconds), f"95% interval {interval}.", target)


def _table(view: View, key: str, drains: Sequence[Row], shown: int = 10) -> Table:
    columns: list[Column | str] = [
        Column("host", "Drain of", lambda row: _link(view, row)),
        "requested_at",
        Column("waited_seconds", target=lambda row: _link(view, row)),
        "status",
        Column("blocking_job_id", "Held by job", lambda row: _blocker_link(view, row), blank="unknown"),
        Column("blocking_user", "User"),
        "stranded_gpu_hours",
        "reason",
    ]
    return Table(key, drains, columns, shown=shown)


def _summary(view: View, times: DrainTimes, drains: Sequence[Row]) -> Blocks:
    if still_open := [row for row in drains if row["is_open"]]:
        yield heading("Open drains")
        yield _table(view, "open", still_open, 5)
    yield heading(
        "How long drains take", "A Kaplan-Meier curve: an unfinished drain counts as at least that long."
    )
    percentiles = {name: getattr(times, f"{name}_seconds") for name in times.intervals_seconds}
    yield Chart("survival", survival(times.curve, times.longest_seconds or 1, percentiles))
    yield heading("The slowest drains")
    yield _table(view, "drains", [row for row in drains if not row["is_open"]], 5)
    phases: list[Column | str] = [
        Column("phase", show=_PHASES.__getitem__),
        "drains",
        Column("median_seconds", blank="unknown"),
        Column("total_seconds", blank="unknown"),
    ]
    tail = times.p90_seconds or times.p50_seconds or 0

    def held_by(row: Row) -> str | None:
        user = row["blocking_user"]
        return view.link("drains", view="list", user=user, least=tail) if user else None

    holders: list[Column | str] = [
        Column("blocking_user", "User", held_by, blank="unknown"),
        Column("drains", target=held_by),
        Column("waited_seconds", "Held for"),
        Column("time_limit", "Longest time limit", compute=_time_limit),
    ]
    yield Columns(
        [
            heading("Phases", "From the fault until the host is back."),
            Table("phases", as_rows(times.phases), phases),
        ],
        [
            heading("Who holds the tail", f"Drains that took {format_duration(tail)} or more."),
            Table("holders", view.ask(drain_holders, tail), holders, shown=5),
        ],
    )


def _deadline(view: View, times: DrainTimes, drains: Sequence[Row]) -> Blocks:
    seconds = {name: parse_duration(name).total_seconds() for name in _DEADLINES}
    options = {name: format_duration(length) for name, length in seconds.items()}
    usual = min(seconds, key=lambda name: abs(seconds[name] - (times.p50_seconds or 0)))
    chosen = view.choice("deadline", options, usual)
    yield heading(
        "What a deadline would have done",
        "Had every job still running that long after the request been killed.",
    )
    yield Toolbar([Control("slider", "deadline", "Deadline", chosen, options)])
    if effect := view.ask(deadline_effect, seconds[chosen]):
        every = view.here() + "#cut_short"
        killed = "unknown" if effect.killed_jobs is None else f"{effect.killed_jobs:,}"
        yield cards(
            Card("Drains cut short", f"{effect.drains_cut_short:,}", f"Of {times.count:,}.", every),
            Card(
                "Host-hours saved", amount(effect.saved_host_hours), "Repairs start that much sooner.", every
            ),
            Card("GPU-hours freed", amount(effect.saved_stranded_gpu_hours), "No longer stranded.", every),
            Card(
                "Jobs killed",
                killed,
                f"They had run for {amount(effect.killed_gpu_hours)} GPU-hours, "
                f"and would lose about {amount(effect.lost_gpu_hours)}.",
                view.here() + "#killed",
            ),
        )
        yield heading("Jobs that it would have killed", "A job that held several drains dies at the first.")
        columns: list[Column | str] = [
            Column("job_id", "Job", lambda row: view.job_link(row) if row["attempt"] else None),
            "name", "user", "gpus",
            Column("host", "Drain of", view.host_link),
            "killed_at",
            Column("run_seconds", "Had run for"),
            "gpu_hours", "lost_gpu_hours",
        ]  # fmt: skip
        empty = (
            "No job." if effect.killed_jobs == 0 else "Unknown: no record says which jobs held these drains."
        )
        yield Table("killed", view.ask(jobs_killed, seconds[chosen], MOST_ROWS), columns, empty)
        yield heading("Drains that it would have cut short")
        late = [row for row in _requested_in_period(view, drains) if row["waited_seconds"] > seconds[chosen]]
        yield _table(view, "cut_short", late)


def _one_drain(view: View) -> Blocks:
    host, at = view.selected_host(), view.time("at")
    if at is None:
        raise Refusal(
            "This link names a host but not the time of its drain. Choose one from the list of drains."
        )
    drain = view.snapshot.ask(find_drain, host["cluster"], host["host"], at)
    waited, job = format_duration(drain["waited_seconds"]), drain["blocking_job_id"]
    verb = "has waited" if drain["is_open"] else "took" if drain["drained_at"] else "was called off after"
    yield answer(
        f"The drain of {host['host']} {verb} {waited}{f', held by job {job}' if job else ''}.",
        "" if job else "No record says which job held it.",
        ("All drains", view.link("drains")),
    )
    stays = view.here() + "#jobs"
    yield cards(
        Card(
            "Blocking job",
            job or "unknown",
            f"User: {drain['blocking_user'] or 'unknown'}. Time limit: {_time_limit(drain)}.",
            _blocker_link(view, drain),
        ),
        Card("Waited", waited, "Still open." if drain["is_open"] else "", stays),
        Card("GPU-hours stranded", amount(drain["stranded_gpu_hours"]), "Idle while the host waited.", stays),
    )
    times = {name: drain[f"{name.lower()}_at"] for name in ("Requested", "Drained", "Returned")}
    yield facts(
        {
            "Host": link(host["host"], view.host_link(host)),
            "Reason": reason_words(drain["reason"] or ""),
            "Pod": drain["blocking_pod"],
        }
        | {name: format_time(moment, view.zone) if moment else "no" for name, moment in times.items()}
    )
    yield heading("The host's timeline")
    yield from timeline(view, around(view, host, at, drain["waited_until"]), job)
    yield heading("Jobs on the host while it waited")
    yield stays_table(view, HostSpan(host["cluster"], host["host"], at, drain["waited_until"]))
