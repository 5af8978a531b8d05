"""The app in chromium: the three core tasks, and every page on every kind of ledger."""

import re
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from gpuledger.dashboards.pages import PAGES
from gpuledger.models.fleet.hostlist import expand
from gpuledger.queries.exclusions import exclusion_list
from gpuledger.queries.scope import Scope
from tests.dashboards import ledgers
from tests.dashboards.ledgers import FORMULA, TRAP, TRAP_HOST
from tests.live.browser import downloaded, follow, serving, settle, tab, visit
from tests.support import Site

pytestmark = pytest.mark.live
TROUBLE = re.compile("Something went wrong|cannot be shown|Traceback|has encountered an error")
TOO_WIDE = """() => [...document.querySelectorAll('.gl, .gl .table, .gl .cards > *, [data-testid="stMain"]')]
    .filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText.slice(0, 80))"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    site = ledgers.demo(Site(tmp_path_factory.mktemp("demo")), datetime.now(UTC))
    with serving(site.folder) as site.url:
        yield site


@pytest.fixture(scope="module")
def lookalikes(tmp_path_factory):
    site = ledgers.lookalikes(Site(tmp_path_factory.mktemp("lookalikes")))
    with serving(site.folder) as site.url:
        yield site


@pytest.fixture
def page(browser):
    with tab(browser) as opened:
        yield opened


def card(page, label):
    return page.locator(".cards > *").filter(has=page.locator(".label", has_text=label))


def test_from_a_missed_slo_to_the_incident_that_cost_most(fleet, page):
    worst = fleet.json("slo")["costliest_incidents"][0]
    visit(page, fleet.url)
    expect(page.get_by_text("Simulated data")).to_be_visible()
    card(page, "Availability").filter(has_text="missed").click()
    expect(page.get_by_text("What each failure cost")).to_be_visible()
    settle(page)
    page.locator("[data-table=costliest] tbody a").first.click()
    expect(page.locator("h1")).to_contain_text(f"at {worst['started_at'][:16].replace('T', ' ')} UTC")
    expect(page.get_by_text(f"Timeline of {worst['hosts'][0]}")).to_be_visible()


def test_from_the_p99_drain_to_the_job_that_held_it(fleet, page):
    drains = fleet.json("drains", "--limit", 1000)
    waited = drains["p99_seconds"] or drains["longest_seconds"]
    drain = next(each for each in drains["drains"] if abs(each["waited_seconds"] - waited) < 1e-3)
    visit(page, fleet.url)
    page.get_by_role("link", name="Drains", exact=True).click()
    card(page, "p99").click()
    expect(page.locator("h1")).to_contain_text(f"The drain of {drain['host']}")
    card(page, "Blocking job").click()
    expect(page.locator("h1")).to_contain_text(
        re.compile(rf"^(Attempt \d+ of j|J)ob {drain['blocking_job_id']} ")
    )
    page.go_back()
    expect(page.locator("h1")).to_contain_text("The drain of")


def test_from_the_ranking_to_a_downloaded_slurm_list(fleet, page):
    visit(page, f"{fleet.url}/hosts")
    expect(page.locator("[data-table=ranking] tbody a").first).to_have_text(fleet.json("risk")[0]["host"])
    page.get_by_role("link", name="See which hosts to exclude").click()
    text = downloaded(page, "Download exclude.txt").path().read_text()
    assert text == fleet.run("exclude", "--format", "slurm").stdout
    assert expand(text.strip())


def test_filters_and_selections_are_in_the_link_and_follow_the_reader(fleet, page):
    visit(page, fleet.url)
    page.get_by_label("Period").first.click()
    page.get_by_role("option", name="Last 7 days").click()
    expect(page).to_have_url(re.compile("period=7d"))
    settle(page)
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page).to_have_url(f"{fleet.url}/jobs?period=7d")
    expect(page.get_by_text("Failures over time")).to_be_visible()
    settle(page)
    page.locator(".barlayer .point path").last.click(force=True)
    expect(page).to_have_url(re.compile("view=attempts.*cause="))
    expect(page.get_by_role("columnheader", name="Culprit")).to_be_visible()
    settle(page)
    page.get_by_placeholder("Paste a job id").fill("no-such-job")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The ledger has no job 'no-such-job'")).to_be_visible()
    visit(page, f"{fleet.url}/hosts?view=map")
    square = page.locator(".map a").nth(3)
    host = square.get_attribute("title").partition(":")[0]
    square.click()
    expect(page.locator("h1")).to_contain_text(f"{host} is")


def test_the_deadline_slider_and_the_policy_controls_change_the_answer(fleet, page):
    visit(page, f"{fleet.url}/drains?view=deadline&deadline=7d")
    page.get_by_role("slider").press("Home")
    expect(page).to_have_url(re.compile("deadline=10s"))
    cut = fleet.json("drains", "--deadline", "10s")["deadline"]["drains_cut_short"]
    expect(card(page, "Drains cut short").locator("strong")).to_have_text(str(cut))
    visit(page, f"{fleet.url}/exclusions?repeat_failures=1&cap=50")
    page.get_by_label("Cap (% of hosts)").first.fill("0")
    page.keyboard.press("Enter")
    with fleet.open() as ledger:
        uncapped = exclusion_list(ledger, Scope(), fleet.settings.with_exclusion(cap=0)).hosts
    expect(page.locator("h1")).to_have_text(f"Keep {len(uncapped)} of 32 hosts out of scheduling.")


def test_the_downloaded_report_draws_its_charts_with_no_server(fleet, page, tmp_path):
    visit(page, fleet.url)
    report = tmp_path / "report.html"
    report.write_bytes(downloaded(page, "as a report").path().read_bytes())
    page.goto(report.as_uri())
    expect(page.locator(".js-plotly-plot")).to_have_count(2)
    expect(page.get_by_text("Simulated data")).to_be_visible()


def test_missing_data_shows_as_missing(lookalikes, page):
    lookalikes.run("ingest", "outages", lookalikes.write("bad.csv", "host,start,end\nh1,then,later\n"))
    visit(page, f"{lookalikes.url}/incidents")
    expect(page.get_by_text("No data from old since 2026-03-04")).to_be_visible()
    expect(page.get_by_text("Only 50% of the period's host time has host states")).to_be_visible()
    page.get_by_role("link", name="Data", exact=True).click()
    card(page, "Failed").click()
    expect(page.locator("[data-table=failed_sources]")).to_contain_text("bad.csv")


def test_links_and_searches_open_the_right_row(lookalikes, page):
    visit(page, f"{lookalikes.url}/drains?period=all&cluster=lab&view=list")
    page.locator("[data-table=drains]").get_by_role("link", name="7", exact=True).click()
    expect(page.locator("h1")).to_have_text("Attempt 2 of job 7 completed.")
    settle(page)
    page.get_by_placeholder("Paste a job id").fill("99.batch")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Job 99 completed.")


def test_a_card_brings_as_many_rows_into_view_as_it_counts(lookalikes, browser):
    with tab(browser, 390, 700) as page:
        visit(page, f"{lookalikes.url}/drains?period=all&view=deadline&deadline=1h")
        killed = page.locator("[data-table=killed] tbody tr")
        expect(card(page, "Jobs killed").locator("strong")).to_have_text("2")
        expect(killed).to_have_count(2)
        card(page, "Drains cut short").click()
        expect(page.locator("[data-table=cut_short] tbody tr").first).to_be_in_viewport()
        assert page.evaluate(TOO_WIDE) == []
        # This one is on another tab, and yet to be drawn.
        visit(page, f"{lookalikes.url}/incidents?period=all")
        card(page, "Time to repair").click()
        expect(page.locator("[data-table=outages] tbody tr").first).to_be_in_viewport()


def test_a_typo_keeps_the_calculator_and_a_download_has_a_telling_name(lookalikes, page):
    visit(page, f"{lookalikes.url}/incidents?view=calculator&gpus=512")
    page.get_by_label("Failures per 1,000 host-days").fill("6,5x")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The failure rate must be a number")).to_be_visible()
    expect(page.get_by_label("GPUs", exact=True)).to_have_value("512")
    visit(page, f"{lookalikes.url}/jobs?job=8")
    assert downloaded(page, "CSV").suggested_filename == "gpuledger-jobs-8-timeline.csv"


def test_from_a_slow_gpu_to_its_job_and_from_a_repair_to_its_rma_pack_on_a_phone(browser, site):
    with serving(ledgers.probed(site).folder) as url, tab(browser, 390, 700) as page:
        for path in ("incidents?view=claim", "hosts?view=domains", "hosts?view=repairs", "hosts?view=checks"):
            visit(page, f"{url}/{path}")
            assert not TROUBLE.search(page.inner_text("body")) and page.evaluate(TOO_WIDE) == [], path
        page.locator("[data-table=stragglers]").get_by_role("link", name="7", exact=True).click()
        expect(page.get_by_text("It ran on a slow GPU")).to_be_visible()
        visit(page, f"{url}/hosts?host=h6")
        card(page, "Next repair").click()
        expect(page.get_by_role("heading", name="RMA pack")).to_be_in_viewport()


def test_a_teams_zero_opens_an_empty_list_and_job_records_alone_are_not_green(page, site):
    with serving(ledgers.met_by_half_the_fleet(site).folder) as url:
        visit(page, url)
        expect(card(page, "Job success")).to_contain_text("unconfirmed")
        visit(page, f"{url}/jobs?view=teams&cluster=lab")
        page.locator("[data-table=accounts] [data-label=driver] a").click()
        expect(page.locator("[data-table=attempts]")).to_contain_text("No failed attempt")


def empty(site):
    return site


@pytest.mark.parametrize("fill", [*ledgers.EVERY, empty])
def test_every_page_renders_and_fits_from_a_phone_to_a_desktop(page, site, fill):
    with serving(fill(site).folder) as url:
        visit(page, url)
        for each in PAGES:
            follow(page, f"{url}/{each.path}")
            expect(page).to_have_title(f"{each.title} · gpuledger")
            settle(page)
            assert not TROUBLE.search(page.inner_text("body")), each.title
            for width in (390, 1024, 1440):
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate(TOO_WIDE) == [], (each.title, width)


def test_markup_in_names_stays_text_in_the_browser(page, site):
    links = {
        "jobs": {"job": 5},
        "hosts": {"host": TRAP_HOST, "pool": TRAP},
        "drains": {"host": TRAP_HOST, "at": "2026-03-07T01:00:00Z"},
        "incidents": {"host": TRAP, "at": "2026-03-07", "cluster": TRAP},
        "data": {"period": TRAP},
    }
    with serving(ledgers.hostile(site).folder) as url:
        for path, parameters in links.items():
            visit(page, f"{url}/{path}?{urlencode(parameters)}")
            page.get_by_label("Cluster").first.click()
            expect(page.get_by_role("option", name=TRAP)).to_be_visible()
            assert TRAP in page.inner_text("[data-testid=stMain]"), path
            assert page.locator("img[src*=trap], a[href*='//trap'], svg a").count() == 0
        visit(page, f"{url}/jobs?job=5")
        expect(page.locator(".ytick").first).to_have_text(TRAP_HOST)
        assert f"'{FORMULA}" in downloaded(page, "CSV").path().read_text()


def test_an_ingest_succeeds_while_the_app_is_open_and_shows_without_a_reload(page, site):
    header = "host,start,end\n"
    with serving(site.folder) as url:
        visit(page, url)
        expect(page.locator("h1")).to_have_text("The ledger is empty.")
        for count in (1, 2):
            outages = site.write(
                f"{count}.csv", f"{header}gpu0{count},2026-03-0{count}T00:00Z,2026-03-04T00:00Z\n"
            )
            assert site.run("ingest", "outages", outages).returncode == 0
            expect(card(page, "Outages").locator("strong")).to_have_text(str(count))
