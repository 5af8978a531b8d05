"""The app in a process of its own, and the system's chromium to look at it."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import free_port

PATIENCE_SECONDS = 90
QUIET_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
)
expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextmanager
def serving(ledger, env=None, python=sys.executable, module="gpuledger", port=None):
    """Yields the app's address."""
    port = port or free_port()
    command = [python, "-m", module, "--ledger", str(ledger), "serve", "--port", str(port)]
    process = subprocess.Popen(command, cwd=ledger.parent, env={**os.environ, **(env or {})})
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, "serve did not start"
            time.sleep(0.1)
        yield f"http://localhost:{port}"
    finally:
        process.kill()
        process.wait()


@contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH; .ci/install/debian.sh installs it"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)
        yield browser
        browser.close()


@contextmanager
def tab(browser, width=1440, height=900, **options):
    """A fresh visitor. Requests beyond this machine are dropped, and fail the test."""
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    context.set_default_timeout(PATIENCE_SECONDS * 1000)
    asked = []
    context.on("request", lambda request: asked.append(urlsplit(request.url)))
    context.route(re.compile(r"^https?://(?!localhost[:/]|127\.0\.0\.1[:/])"), lambda route: route.abort())
    try:
        yield context.new_page()
    finally:
        context.close()
    assert {url.hostname for url in asked if url.scheme.startswith("http")} <= {"localhost", "127.0.0.1"}


def settle(page):
    """Wait until the page has been drawn, charts included."""
    page.locator(".answer h1").first.wait_for()
    page.wait_for_function(
        """() => document.querySelector('[data-test-script-state="notRunning"]')
            && !document.querySelector('[data-testid="stSkeleton"], [data-stale="true"]')
            && [...document.querySelectorAll('[data-testid="stPlotlyChart"]')]
                .every(chart => chart.querySelector('.main-svg'))"""
    )


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("button", name=label).first.click()
    return download.value


def visit(page, url):
    page.goto(url)
    settle(page)


def follow(page, url):
    """As one of the app's own links would, which is much quicker than loading it anew."""
    page.evaluate(
        "url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')) }", url
    )
