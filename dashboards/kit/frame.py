"""What stands above every page, and in its place while the ledger is empty."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from markupsafe import Markup

from gpuledger.dashboards.kit.blocks import Control
from gpuledger.dashboards.kit.counted import name_control
from gpuledger.dashboards.kit.markup import answer, facts, heading, joined, note, prose, tabs
from gpuledger.dashboards.kit.view import SCOPE_PARAMETERS, View, href
from gpuledger.dashboards.kit.words import minute
from gpuledger.dashboards.pages import PAGES, Page
from gpuledger.dashboards.report import simulation_notice
from gpuledger.queries.browse.fleet import pool_names
from gpuledger.queries.scope import cluster_spans

_PERIODS = {
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "90d": "Last 90 days",
    "365d": "Last 365 days",
    "month": "Month so far",
    "last-month": "Last full month",
    "all": "All data",
    "custom": "From … to …",
}
_SEARCHES = {
    "jobs": Control("text", "job", "Post-mortem of a job", "", hint="Paste a job id"),
    "hosts": Control("text", "host", "Open a host", "", hint="Type its name"),
}
_OF_ONE_ROW = ("in", "view", "attempt", "submitted", "gpu")
_FIRST_STEPS = {
    "A simulated fleet": "`gpuledger demo`",
    "Slurm, Kubernetes, Prometheus or Loki": "`gpuledger init`, edit gpuledger.toml, then `gpuledger sync`",
    "Saved files of any kind": "`gpuledger ingest auto FILE_OR_FOLDER`",
    "A list of outages": "`gpuledger ingest outages FILE`",
}


def menu(current: Page, parameters: Mapping[str, str]) -> Markup:
    scope = {name: parameters.get(name) for name in SCOPE_PARAMETERS}
    links = tabs({page.title: href(page.path, scope) for page in PAGES}, current.title, "pages")
    return Markup('<div class="masthead"><b>gpuledger</b>{}</div>').format(links)


def filters(view: View) -> Iterator[Control]:
    """The controls for the period, cluster, pool and search.

    A value that the ledger lacks stays on show, so that the message about it makes sense.
    """
    periods = _PERIODS | {
        name: _PERIODS.get(name, f"Last {name}") for name in (view.default_period, view.period)
    }
    yield Control("select", "period", "Period", view.period, periods, clears=("from", "to"))
    if view.period == "custom":
        yield Control("text", "from", "From", view.get("from") or "", hint="2026-03-01")
        yield Control("text", "to", "To (excluded)", view.get("to") or "", hint="2026-04-01 12:00")
    yield from name_control(view, "cluster", view.clusters, clears=("pool", "in"))
    yield from name_control(view, "pool", view.snapshot.ask(pool_names, view.get("cluster")))
    if search := _SEARCHES.get(view.page):
        yield replace(search, value=view.get(search.parameter) or "", clears=_OF_ONE_ROW)


def period_line(view: View) -> Markup:
    period = note(f"{minute(view.window.since, view.zone)} to {minute(view.window.until, view.zone)}")
    return joined([simulation_notice(view), *_silent_clusters(view), period])


def _silent_clusters(view: View) -> Iterator[Markup]:
    """A warning for each cluster whose data ends over a day before the period does."""
    for name, (_, last) in view.snapshot.ask(cluster_spans, view.fleet).items():
        if view.window.until - last > timedelta(days=1):
            yield Markup('<p class="silent">No data from {} since {}</p>').format(
                name, minute(last, view.zone)
            )


def welcome(page: Page) -> Markup:
    return joined(
        [
            answer("The ledger is empty.", f"Once it has data, this page shows {page.question}."),
            heading(
                "Load something", "Give each command the same `--ledger`. This page will update by itself."
            ),
            Markup("<br>"),
            facts({name: prose(command) for name, command in _FIRST_STEPS.items()}),
        ]
    )
