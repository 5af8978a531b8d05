"""Downloads from a tab that has been open for a while."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.live.browser import downloaded, serving, settle, tab, visit
from tests.queries.history import DAYS, fleet, job, xid
from tests.support import at

pytestmark = pytest.mark.live
PIN = f'[[exclusion.pin]]\nhosts = "h2"\nreason = "Slow"\nuntil = {at(1, seconds=20).isoformat()}\n'


@contextmanager
def open_tab(browser, site, link="exclusions"):
    """At the end of the data, when h1 is broken and h2 is pinned for 20 more seconds."""
    site.land(*fleet("h[1-4]", days=1), *job("COMPLETED", end=DAYS, on="h4"), *xid(79, DAYS - 60))
    site.write("ledger/gpuledger.toml", "[exclusion]\ncap = 0.5\n" + PIN)
    site.write("now", at(1, seconds=1).isoformat())
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    with serving(site.folder, env, module="tests.live.clocked_app") as url, tab(browser) as page:
        visit(page, f"{url}/{link}")
        yield page


def text_of(page, label):
    text = downloaded(page, label).path().read_text()
    settle(page)
    return text


def audited(site):
    entries = [each for each in site.json("audit") if each["change"] == "downloaded"]
    return [(each["at"], each["destination"], each["host"]) for each in reversed(entries)]


def test_a_list_is_of_the_second_and_the_snapshot_of_its_click_and_each_is_audited(browser, site):
    with open_tab(browser, site) as page:
        assert text_of(page, "Download exclude.txt") == "h[1-2]\n"
        site.write("now", at(1, seconds=30).isoformat())
        assert text_of(page, "Download exclude.txt") == "h1\n"
        site.land(*xid(79, DAYS - 5, "h3"))
        site.write("now", at(1, seconds=40).isoformat())
        assert ",h3," in text_of(page, "CSV")
    assert audited(site) == [
        (at(1, seconds=1).isoformat(), "download exclude.txt", "h[1-2]"),
        (at(1, seconds=30).isoformat(), "download exclude.txt", "h1"),
        (at(1, seconds=40).isoformat(), "download exclusion-list.csv", "h[1,3]"),
    ]


def test_a_list_that_went_stale_is_given_only_under_a_name_that_says_so(browser, site):
    with open_tab(browser, site) as page:
        names = []
        page.on("download", lambda download: names.append(download.suggested_filename))
        site.write("now", at(30).isoformat())
        page.get_by_role("button", name="Download exclude.txt").click()
        expect(page.get_by_text("Nothing was downloaded")).to_be_visible()
        settle(page)
        assert text_of(page, "Download exclude-not-current.txt") == "h[1-2]\n"
        assert names == ["exclude-not-current.txt"]
    (entry,) = site.json("audit")
    assert entry["user"] == "anonymous" and entry["reason"].endswith("not current")


def test_an_app_that_cannot_write_the_trail_gives_the_list_says_so_and_logs_it(browser, site, capfd):
    with open_tab(browser, site) as page:
        # Unlike a file's mode, this stops root too.
        (site.folder / "exclusions.jsonl").symlink_to("missing/file")
        assert text_of(page, "Download exclude.txt") == "h[1-2]\n"
        expect(page.get_by_text("cannot write the audit trail")).to_be_visible()
    assert f"'anonymous' downloaded exclude.txt at {at(1, seconds=1).isoformat()}" in capfd.readouterr().err


def test_the_next_repair_leads_to_a_file_named_for_its_gpu(browser, site):
    with open_tab(browser, site, "hosts?host=h1") as page:
        page.get_by_role("link", name="Next repair").click()
        download = downloaded(page, "Download the RMA pack")
        (slot,) = json.loads(download.path().read_text())["slots"]
        assert download.suggested_filename == f"rma-h1-{slot['pci'].replace(':', '-')}.json"
    assert audited(site) == []


def test_an_open_tab_gets_no_file_once_its_user_is_no_longer_allowed(browser, site):
    login = '[web]\nproxy_header = "X-User"\nallow = ["{}"]\n'
    site.land(*fleet(days=1), *job("COMPLETED", end=DAYS))
    site.write("ledger/gpuledger.toml", login.format("ana"))
    with serving(site.folder) as url, tab(browser, extra_http_headers={"X-User": "ana"}) as page:
        visit(page, f"{url}/exclusions")
        files = []
        page.on("download", lambda download: files.append(download))
        button = page.get_by_role("button", name="Download exclude").element_handle()
        site.write("ledger/gpuledger.toml", login.format("someone-else"))
        # Not Playwright's click, which would fail if the page's own refresh took the button away first.
        button.evaluate("button => button.click()")
        expect(page.locator("h1")).to_have_text(["You do not have access."])
    assert files == audited(site) == []
