"""Which hosts are likely to fail next, and how far can that be believed?"""

from collections.abc import Sequence
from dataclasses import replace

from markupsafe import Markup

from gpuledger.dashboards.charts.fleet_map import fleet_map
from gpuledger.dashboards.charts.palette import ACCENT, FAINT
from gpuledger.dashboards.kit.blocks import Blocks
from gpuledger.dashboards.kit.coverage import STATES
from gpuledger.dashboards.kit.markup import (
    Card,
    answer,
    badge,
    bar,
    cards,
    heading,
    joined,
    link,
    note,
    notice,
)
from gpuledger.dashboards.kit.parts import as_rows, filter_note, view_tabs
from gpuledger.dashboards.kit.table import Column, Table, interval_column
from gpuledger.dashboards.kit.view import View
from gpuledger.dashboards.kit.words import amount, minute, percent
from gpuledger.dashboards.pages import checks, domains, health, host, repairs
from gpuledger.models.text.tabular import Row, counted
from gpuledger.queries.browse.fleet import racks_of_hosts
from gpuledger.queries.reliability.backtest import MODEL, backtest
from gpuledger.queries.risk import Ranking, rank_hosts

TABS = {
    "ranking": "Ranking",
    "health": "Health",
    "checks": "Probes and slow GPUs",
    "map": "Fleet map",
    "domains": "NVLink domains",
    "repairs": "Repairs",
    "backtest": "Backtest",
}


def page(view: View) -> Blocks:
    if view.get("host"):
        yield from host.page(view)
        return
    tab = view.choice("view", TABS)
    ranking = view.snapshot.ask(rank_hosts, replace(view.scope, since=None))
    yield from _summary(view, ranking.rows)
    yield view_tabs(view, TABS, tab)
    if tab == "ranking":
        yield from _ranking(view, ranking)
    elif tab == "map":
        yield heading(
            "Chance of failing within 7 days", "Point at a square for its host, and click to open it."
        )
        yield fleet_map(view, view.ask(racks_of_hosts), ranking.rows)
    else:
        yield from {
            "health": health.section,
            "checks": checks.of_fleet,
            "domains": domains.availability,
            "repairs": repairs.section,
            "backtest": _backtest,
        }[tab](view)


def _summary(view: View, risks: Sequence[Row]) -> Blocks:
    scored = [risk for risk in risks if risk["score"] is not None and not risk["is_down"]]
    if not scored:
        yield answer("No host in service can be ranked.")
        yield notice(
            "A ranking needs node states, outages, kernel logs or metrics. The Data page says what "
            "is missing."
        )
        yield cards(*health.summary_cards(view))
        return
    worst, highest, typical = scored[0]["host"], scored[0]["score"], scored[len(scored) // 2]["score"]
    yield answer(
        f"{worst} is the likeliest to fail in the next 7 days: {percent(highest)}, against "
        f"{percent(typical)} for a typical host."
        if percent(highest) != percent(typical)
        else f"No host stands out: each has about a {percent(typical)} chance of failing in the next 7 days.",
        joined(
            [
                f"From what was known at {minute(view.window.until, view.zone)}. ",
                link("See which hosts to exclude →", view.link("exclusions")),
            ]
        ),
    )
    down = sum(risk["is_down"] for risk in risks)
    yield cards(
        *health.summary_cards(view),
        Card(
            "Hosts expected to fail",
            amount(round(sum(risk["score"] for risk in scored), 1)),
            f"In 7 days, of {len(scored):,} in service.",
            view.link("hosts") + "#ranking",
        ),
        Card(
            "Down",
            STATES.count(view, down),
            "Out of service at that time.",
            view.link("hosts", status="down"),
        ),
    )
    if unknown := sum(risk["score"] is None for risk in risks):
        yield note(f"The risk of {counted(unknown, 'host')} is unknown, since no source covers them.")


def _ranking(view: View, ranking: Ranking) -> Blocks:
    only_down = view.choice("status", {"": "", "down": ""})
    healths = health.by_host(view)

    def unwatched(row: Row) -> str | None:
        is_fit = healths[row["cluster"], row["host"]] == "fit"
        return "no fault known" if is_fit and row["score"] is None else None

    columns: list[Column | str] = [
        Column("host", target=view.host_link),
        Column("score", "Chance in 7 days", view.host_link, percent, "unknown"),
        Column(
            "health",
            show=health.as_badge,
            compute=lambda row: healths.get((row["cluster"], row["host"])),
            describe=unwatched,
        ),
        Column("is_down", "", show=lambda is_down: badge("down", "bad") if is_down else Markup()),
        Column("reasons", "Why", show=lambda reasons: joined(reasons, "<br>"), compute=ranking.reasons),
    ]

    def chosen(rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if row["is_down"] or not only_down]

    empty = STATES.none(view, "host that is down") if only_down else "No host is known at that time."
    yield from filter_note(view, {"status": only_down})
    yield Table("ranking", chosen(ranking.rows), columns, empty, 15, lambda: chosen(as_rows(ranking.risks())))


def _backtest(view: View) -> Blocks:
    result = view.snapshot.ask(backtest, replace(view.scope, since=None))
    if not result.failures:
        yield heading("The ranking cannot be tested yet")
        yield notice(
            "A backtest takes 10 weeks of history, with failures after the ninth. Load older outages "
            "or node events."
        )
        return
    yield heading(
        f"The top 5% of the ranking held {result.capture:.1%} of the next week's failures",
        f"{counted(result.failures, 'failure')} after {counted(result.cutoffs, 'weekly cut-off')}, "
        "each ranked from "
        f"what was known then.{' That is too few to tell much.' if result.is_too_few else ''}",
    )
    rows = as_rows(result.rankings)
    most = max(row["capture"] or 0 for row in rows) or 1
    shown = [
        {
            **row,
            "bar": bar((row["capture"] or 0) / most, ACCENT if row["ranking"] == MODEL else FAINT),
        }
        for row in rows
    ]
    columns = [
        Column("ranking", "Ranked by", show=lambda name: "gpuledger's model" if name == MODEL else name),
        Column("capture", "Failures in its top 5%", show="{:.1%}".format),
        Column("bar", ""),
        interval_column("capture_low", "capture_high", percent),
    ]
    yield Table("capture", shown, columns, plain_rows=rows)
    yield heading(
        "Are the chances right?",
        "Hosts grouped by the chance that they were given, beside how many then failed.",
    )
    columns = [
        interval_column("from_chance", "to_chance", percent, "Chance given"),
        Column("host_weeks", "Host-weeks"),
        Column("predicted_chance", "Predicted", show=percent),
        Column("observed_share", "Failed", show=percent),
        interval_column("observed_share_low", "observed_share_high", percent),
    ]
    yield Table("calibration", as_rows(result.calibration), columns)
