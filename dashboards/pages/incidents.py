"""What breaks, how often, and at what cost?"""

import re
from collections.abc import Callable
from dataclasses import replace

from markupsafe import escape

from gpuledger.dashboards.kit.blocks import Blocks, Control, Toolbar
from gpuledger.dashboards.kit.coverage import FAILURES, SIGNALS, STATES
from gpuledger.dashboards.kit.markup import Card, answer, badge, cards, heading, link, note, notice
from gpuledger.dashboards.kit.parts import (
    SAMPLE,
    as_rows,
    costliest,
    evidence_table,
    failures_table,
    filter_note,
    no_states,
    outages_table,
    view_tabs,
)
from gpuledger.dashboards.kit.table import Column, Table, interval_column
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, family_name
from gpuledger.dashboards.pages import calculator, claim, incident, warning_time
from gpuledger.models.errors import Refusal
from gpuledger.models.rules.catalog import DOWN_CAUSES
from gpuledger.models.text.durations import format_duration
from gpuledger.models.text.tabular import NONE_KNOWN, Row, counted
from gpuledger.queries.advice.remediation import reboot_loops
from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.browse.lists import (
    FAILURE_FILTERS,
    PLANNED,
    failure_rows,
    incident_rows,
    outage_rows,
    signal_counts,
)
from gpuledger.queries.reliability.drivers import compare_drivers
from gpuledger.queries.reliability.failure_rates import failure_rate, failure_rates_by, shared_events
from gpuledger.queries.reliability.rollout import rollout_verdict

TABS = {
    "costliest": "Costliest",
    "rates": "Failure rates",
    "signals": "Xids and signals",
    "outages": "Outages",
    "claim": "SLA claim",
    "shared": "Shared events and loops",
    "warnings": "Warnings and advice",
    "calculator": "Checkpoint calculator",
}
_SPLITS = {"family": "Family", "model": "GPU model", "driver": "Driver version", "rack": "Rack"}


def page(view: View) -> Blocks:
    if view.get("failure") or view.get("host"):
        yield from incident.page(view)
        return
    tab = view.choice("view", TABS)
    yield from _summary(view)
    yield view_tabs(view, TABS, tab)
    sections: dict[str, Callable[[View], Blocks]] = {
        "costliest": lambda view: costliest(view, "What each failure cost", MOST_ROWS),
        "rates": _rates,
        "signals": _signals,
        "outages": _outages,
        "claim": claim.section,
        "shared": _shared,
        "warnings": warning_time.section,
        "calculator": calculator.section,
    }
    yield from sections[tab](view)


def _summary(view: View) -> Blocks:
    rate, families = view.ask(failure_rate), view.ask(failure_rates_by, "family")
    total = rate.failures + rate.uncovered_failures
    meaning = (
        "A failure is a fatal error or an outage that shows a fault. Hosts that fail together count once."
    )
    if total:
        top = max(families, key=lambda each: each.failures + each.uncovered_failures)
        count, name = top.failures + top.uncovered_failures, family_name(top.group)
        family = f"the commonest family is {name}, with {count:,}" if count < total else f"family: {name}"
        yield answer(f"{counted(total, 'failure')}; {family}.", meaning)
    elif FAILURES.share(view):
        where = " in the time that was seen" if FAILURES.gap(view) else ""
        yield answer(f"No failure is on record{where or ' for this period'}.", meaning)
    else:
        yield answer("Whether hosts failed is unknown.", f"{FAILURES.gap(view)} {meaning}")
    if not rate.host_days:
        yield notice(f"Failure rates are unknown. {no_states(view)}")
        return
    yield from STATES.warning(
        view, "The rates are of that time alone, and failures in the rest may be missing."
    )
    rates = view.link("incidents", view="rates") + "#failures"
    interval = f"{amount(rate.per_1000_host_days_low)} to {amount(rate.per_1000_host_days_high)}"
    yield cards(
        Card(
            "Failures per 1,000 host-days",
            amount(rate.per_1000_host_days),
            f"95% interval {interval}.",
            rates,
        ),
        Card(
            "Time between failures",
            format_duration(rate.mtbf_seconds),
            f"The mean for one host.{' Too few failures to tell.' if rate.is_too_few else ''}",
            rates,
        ),
        Card(
            "Time to repair",
            format_duration(rate.mttr_seconds),
            f"The mean of {counted(rate.repairs, 'repair')}; {rate.open_repairs:,} still open.",
            view.link("incidents", view="outages") + "#outages",
        ),
    )


def _rates(view: View) -> Blocks:
    by = view.choice("by", _SPLITS)
    yield Toolbar([Control("select", "by", "Compare by", by, _SPLITS, clears=(*_SPLITS, "rollout"))])

    def behind(name: str) -> Callable[[Row], str]:
        return lambda row: view.link("incidents", view="rates", by=by, **{by: row[name]})

    filters = {name: view.get(name) for name in FAILURE_FILTERS}
    if any(filters.values()):
        yield from _failures(view, filters)
        return
    rows = [
        {**row, "seen": row["failures"] + row["uncovered_failures"]}
        for row in as_rows(view.ask(failure_rates_by, by))  # type: ignore[arg-type]
    ]
    columns: list[Column | str] = [
        Column(
            "group",
            _SPLITS[by],
            behind("group"),
            family_name if by == "family" else str,
        ),
        Column("seen", "Failures", behind("group")),
        Column("per_1000_host_days", "Per 1,000 host-days", show=amount, blank="unknown"),
        interval_column("per_1000_host_days_low", "per_1000_host_days_high", amount),
        Column("mttr_seconds", "Mean time to repair"),
        SAMPLE,
    ]
    yield Table("rates", rows, columns, FAILURES.none(view, "failure"), 15)
    if by == "driver":
        yield heading(
            "Is a version worse?",
            "Each against the others, on the same GPU model in the same cluster, by the count that stands "
            "out more. Shared events that no driver caused are left out.",
        )
        columns = [
            Column("driver_version", target=behind("driver_version")),
            Column("verdict", show=lambda verdict: badge(verdict, "bad" if verdict == "worse" else "plain")),
            "hosts", "host_days",
            Column("failures", "Failures compared"),
            Column("times_failures", "Times the others' failure rate"),
            Column("driver_failures", describe=_driver_failures),
            Column("times_driver_failures", "Times the others' driver failure rate"),
            Column("unknown_failures", "Cause unknown"),
        ]  # fmt: skip
        rows = [
            {**row, "times_failures": None, "times_driver_failures": None}
            | {f"times_{row['measure']}": row["times_others"]}
            for row in as_rows(view.ask(compare_drivers))
        ]
        empty = "Driver versions are unknown. They come from kernel logs or DCGM metrics."
        yield Table("drivers", rows, columns, empty)
        yield from _rollout(view, [row["driver_version"] for row in rows])
    yield from _failures(view, filters)


def _rollout(view: View, versions: list[str]) -> Blocks:
    if len(versions) < 2 and not view.get("rollout"):
        return
    newest_first = sorted(versions, key=lambda name: [int(n) for n in re.findall("[0-9]+", name)])[::-1]
    version = view.get("rollout") or newest_first[0]
    yield heading(
        f"Should the rollout of {version} go on?", "Evidence before the period counts, unless From is set."
    )
    options = {name: name for name in (*newest_first, version)}
    yield Toolbar([Control("select", "rollout", "Version", version, options)])
    # A period that slides would forget evidence, and with it the limits on error.
    scope = view.scope if view.get("from") else replace(view.scope, since=None)
    try:
        result = view.snapshot.ask(rollout_verdict, scope, version)
    except Refusal as refusal:
        yield notice(escape(refusal), "warn")
        return
    words = f"{result.summary} GPU models: {', '.join(result.models)}."
    yield notice(escape(words), "bad" if result.verdict == "stop" else "plain")


def _driver_failures(row: Row) -> str | None:
    return NONE_KNOWN if row["unknown_failures"] and not row["driver_failures"] else None


def _failures(view: View, filters: dict[str, str | None]) -> Blocks:
    rows = view.ask(failure_rows, filters)
    caption, count = "Newest first.", len({row["shared_event_id"] or row["failure_id"] for row in rows})
    if count < len(rows) < MOST_ROWS:
        caption += f" These {len(rows):,} rows are {counted(count, 'failure')}, since hosts failed together."
    yield heading("Failures, host by host", caption)
    yield from filter_note(view, filters)
    yield failures_table(view, rows)


def _signals(view: View) -> Blocks:
    filters = {name: view.get(name) for name in ("signal", "role", "cause")}
    counts = [
        row
        for row in view.ask(signal_counts)
        if all(each in (None, row[name]) for name, each in filters.items())
    ]
    yield heading(
        "Incidents by the signal that began them", "However many lines a fault logs, it is one incident."
    )
    yield from filter_note(view, filters)
    if not counts:
        yield notice(SIGNALS.none(view, "such incident"))
        return

    def behind(row: Row) -> str:
        return view.link("incidents", view="signals", **{name: row[name] for name in filters})

    columns: list[Column | str] = [
        Column("signal", target=behind),
        Column("meaning", "What it means"),
        Column("role", "Effect"),
        "cause",
        Column("incidents", target=behind),
        "hosts", "events",
    ]  # fmt: skip
    yield Table("signals", counts, columns, shown=25)
    if any(filters.values()):
        yield heading("Each incident, by its first line")
        columns = [Column("started_at", "Began"), Column("host", target=view.host_link), "events"]
        yield evidence_table("incidents", view.ask(incident_rows, filters), columns, "None.")


def _outages(view: View) -> Blocks:
    cause = view.choice("cause", dict.fromkeys(("", *DOWN_CAUSES, PLANNED), "")) or None
    yield heading(
        "Planned maintenance" if cause == PLANNED else "Unplanned outages",
        "Longest first, counting only the time inside this period.",
    )
    yield from filter_note(view, {"cause": cause})
    yield outages_table(view, view.ask(outage_rows, cause), 15)


def _shared(view: View) -> Blocks:
    yield heading(
        "Shared events", "Many hosts failing within minutes of each other, as when a rack loses power."
    )
    rows = [{**row, "host_count": len(row["hosts"])} for row in as_rows(view.ask(shared_events))]
    columns: list[Column | str] = [
        Column("started_at", "Began", view.failure_link),
        Column("host_count", "Hosts hit", view.failure_link),
        "hosts",
        Column("racks", show=lambda racks: ", ".join(racks) if len(racks) < 5 else f"{len(racks):,} racks"),
        "cause", "reason",
    ]  # fmt: skip
    yield Table("shared_events", rows, columns, FAILURES.none(view, "shared event"))
    yield heading("Reboot loops", "More than two reboots of a host within 90 minutes.")
    columns = [Column("host", target=view.host_link), "started_at", "ended_at", "reboots"]
    yield Table("reboot_loops", as_rows(view.ask(reboot_loops)), columns, FAILURES.none(view, "loop"))
    yield note(
        link(
            "Does a reboot fix it? See which step fixes which fault →",
            view.link("hosts", view="repairs") + "#fixes",
        )
    )
