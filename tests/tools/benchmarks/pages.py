"""How long each page takes in the app's own shell, up to what is sent to the browser.

python -m tests.tools.benchmarks.pages LEDGER [LINK]...
"""

import argparse
import logging
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import streamlit as st
from streamlit.testing.v1 import AppTest

import gpuledger.app  # noqa: F401  It sets up the environment that each process inherits.
from gpuledger.dashboards.pages import PAGES

LINKS = {page.title: f"./{page.path}" for page in PAGES}
_FAILURES = ("This view cannot be shown.", "Something went wrong on this page.", "The ledger is empty.")


def _script(path, ledger, clock):
    import streamlit as st

    from gpuledger.app.settings.watching import SettingsWatcher
    from gpuledger.app.web.settings import ServedSettings
    from gpuledger.app.web.shell import draw
    from gpuledger.dashboards.pages import PAGES
    from gpuledger.models.settings import Settings

    # Timed from inside, since AppTest takes longer to set up than many a page to draw.
    settings, started = ServedSettings(SettingsWatcher(Settings(), Settings), Settings().web), clock()
    draw(next(page for page in PAGES if page.path == path), ledger, settings)
    st.session_state.seconds = clock() - started


def _visit(ledger, link, clock):
    parts = urlsplit(link)
    app = AppTest.from_function(_script, args=(parts.path.strip("./"), ledger, clock), default_timeout=3600)
    app.query_params.update(parse_qsl(parts.query))
    app.run()
    shown = "".join(each.proto.body for each in app.get("html"))
    answers = re.findall('<header class="answer">.*?</header>', shown)
    if app.exception or not answers or any(text in answer for answer in answers for text in _FAILURES):
        raise RuntimeError(f"{link} failed on {ledger}: {list(app.exception) or answers}")
    return app.session_state.seconds


def _visits(ledger, link, clock):
    # Each visit would warn that AppTest itself runs outside a script.
    logging.getLogger("streamlit.runtime.scriptrunner_utils.script_run_context").disabled = True
    # Streamlit and Plotly import much on first use, which is start-up too.
    _visit(ledger, link, clock)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    firsts = []
    for _ in range(3):
        st.cache_resource.clear()
        firsts.append(_visit(ledger, link, clock))
    return min(firsts), _visit(ledger, link, clock), peak


def page_seconds(ledger, links=LINKS, clock=time.perf_counter):
    """By page: the seconds of a new snapshot's first visit, those of the next, and peak memory in MB."""
    measured = {}
    for name, link in links.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            measured[name] = process.submit(_visits, Path(ledger), link, clock).result()
    return measured


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", type=Path)
    parser.add_argument("links", nargs="*", help="such as 'hosts?view=backtest'; the seven pages if none")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, on a busy machine")
    options = parser.parse_args()
    chosen = {link: link for link in options.links} or LINKS
    timer = time.process_time if options.cpu else time.perf_counter
    for title, (first, later, megabytes) in page_seconds(options.ledger, chosen, timer).items():
        print(f"{title}: {first:.2f} s, then {later:.2f} s, {megabytes:,} MB")
