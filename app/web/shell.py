"""Around every page: login, the menu, the filters, fresh data, and errors as plain messages."""

import logging
from functools import partial
from importlib.resources import files
from itertools import chain
from pathlib import Path

import streamlit as st

from gpuledger.app.web.downloads import report_unanswered_click
from gpuledger.app.web.drawing import show, show_control, show_markup
from gpuledger.app.web.login import admit
from gpuledger.app.web.runbook import show_runbook
from gpuledger.app.web.settings import ServedSettings
from gpuledger.dashboards.kit.counted import counted_blocks, hosts_control
from gpuledger.dashboards.kit.frame import filters, menu, period_line, welcome
from gpuledger.dashboards.kit.markup import answer, notice
from gpuledger.dashboards.kit.view import Snapshot, View, href
from gpuledger.dashboards.pages import PAGES, Page
from gpuledger.dashboards.report import STYLE
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import LedgerFolder
from gpuledger.models.settings import Settings
from gpuledger.queries.ledger import Ledger

REFRESH_SECONDS = 10
_REMEMBER_LINK = 'sessionStorage.setItem("gpuledgerWanted", location.href);'
_SHELL_STYLE, _LINKS = (files(__package__).joinpath(name).read_text() for name in ("shell.css", "links.js"))


def run(folder: Path, served: ServedSettings) -> None:
    pages = [
        st.Page(
            partial(draw, page, folder, served),
            title=page.title,
            url_path=page.path or None,
            default=not page.path,
        )
        for page in PAGES
    ]
    st.navigation([*pages, st.Page(show_runbook, url_path="runbook")], position="hidden").run()


def draw(page: Page, folder: Path, served: ServedSettings) -> None:
    settings, problem = served.current()
    st.set_page_config(f"{page.title} · gpuledger", layout="wide")
    st.html(f"<style>{STYLE}{_SHELL_STYLE}</style>")
    if not admit(settings.web):
        st.html(f"<script>{_REMEMBER_LINK}</script>", unsafe_allow_javascript=True)
        return
    parameters = st.query_params.to_dict()
    version = _snapshot_version(folder)
    with st.container(key="unseen"):
        st.html(f"<script>{_LINKS}</script>", unsafe_allow_javascript=True)
        _watch(folder, version)
        _watch_settings(served, (settings, problem))
    with st.container(horizontal=True, vertical_alignment="center"):
        show_markup(menu(page, parameters))
        if settings.web.oidc:
            st.button("Log out", on_click=st.logout, type="tertiary")
    if problem:
        show_markup(notice(problem, "warn"))
    try:
        if version is None:
            show_markup(welcome(page))
        else:
            _draw_view(page, View(_snapshot(folder, version), settings, page.path, parameters))
    except Refusal as refusal:
        show_markup(answer("This view cannot be shown.", str(refusal), ("Start again", href(page.path, {}))))
    except Exception:
        logging.getLogger(__name__).exception("The %s page failed", page.title)
        detail = "The log of gpuledger serve has the details. After an upgrade, restart it."
        show_markup(
            answer("Something went wrong on this page.", detail, ("Start again", href(page.path, {})))
        )
    report_unanswered_click()


def _draw_view(page: Page, view: View) -> None:
    if not view.clusters:
        show_markup(welcome(page))
        if page.path == "data":
            show(view, page.blocks(view))
        return
    with st.container(horizontal=True, vertical_alignment="bottom", key="filters"):
        for control in chain(filters(view), hosts_control(view)):
            show_control(control)
        show_markup(period_line(view))
    show(view, counted_blocks(view, page.blocks(view)))


def _snapshot_version(folder: Path) -> tuple[Path, int] | None:
    """The snapshot's path and time, since a ledger that is made anew reuses the paths."""
    if (path := LedgerFolder(folder).current_snapshot()) is None:
        return None
    try:
        return path, path.stat().st_mtime_ns
    except OSError:
        return path, 0


@st.cache_resource(max_entries=1, show_spinner=False)
def _snapshot(folder: Path, version: tuple[Path, int]) -> Snapshot:
    return Snapshot(Ledger(folder))


@st.fragment(run_every=REFRESH_SECONDS)
def _watch(folder: Path, shown: tuple[Path, int] | None) -> None:
    if _snapshot_version(folder) != shown:
        st.rerun()


@st.fragment(run_every=REFRESH_SECONDS)
def _watch_settings(served: ServedSettings, shown: tuple[Settings, str | None]) -> None:
    if served.current() != shown:
        st.rerun()
