"""Login behind a real nginx with TLS, under a sub-path: through a real OIDC provider, and by nginx itself."""

from contextlib import contextmanager
from hashlib import sha256
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Error, expect

from gpuledger.app.monitoring.links import links_of
from gpuledger.dashboards.pages import PAGES
from gpuledger.models.settings import Settings
from gpuledger.queries.reliability.alerts.alert import Alert
from tests.dashboards import ledgers
from tests.live.browser import downloaded, follow, serving, settle, tab, visit
from tests.live.login_lab import CLIENT_ID, CLIENT_SECRET, PASSWORD, nginx, oidc_provider
from tests.live.prometheus_lab import make_certificate
from tests.support import Site
from tests.support.waiting import free_ports

pytestmark = pytest.mark.live
# As in a large directory: the login's cookie outgrows nginx's default buffer.
MANY_GROUPS = [sha256(bytes([number])).hexdigest()[:32] for number in range(130)]
USERS = {
    "listed": {"email": "listed@example.org", "email_verified": True, "groups": [*MANY_GROUPS, "gpu-ops"]},
    "stranger": {"email": "stranger@example.org", "email_verified": True, "groups": ["finance"]},
    "unverified": {"email": "listed@example.org", "email_verified": False},
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = ledgers.slurm(Site(tmp_path_factory.mktemp("login")))
    make_certificate(site.root)
    return site


def url_at(port):
    return f"https://127.0.0.1:{port}/gpuledger"


@contextmanager
def behind_nginx(lab, port, app_port, settings, users=()):
    path = lab.write(f"{port}.toml", f'[web]\nurl = "{url_at(port)}"\n{settings}')
    env = {"GPULEDGER_CONFIG": str(path), "GPULEDGER_OIDC_SECRET": CLIENT_SECRET}
    with nginx(lab.root, port, app_port, users), serving(lab.folder, env=env, port=app_port) as direct:
        yield url_at(port), f"{direct}/gpuledger"


@contextmanager
def behind_oidc(lab, claims, allowed, more=""):
    *ports, provider_port = free_ports(3)
    with oidc_provider(
        lab.root, provider_port, USERS, f"{url_at(ports[0])}/oauth2callback", claims
    ) as issuer:
        client = f'issuer = "{issuer}"\nclient_id = "{CLIENT_ID}"\nca_file = "lab.crt"\n{more}'
        with behind_nginx(lab, *ports, f'allow = ["{allowed}"]\n[web.oidc]\n{client}') as (url, _):
            yield url


@pytest.fixture(scope="module")
def with_oidc(lab):
    with behind_oidc(lab, {"email": ["email", "email_verified"]}, "listed@example.org") as url:
        yield url


@pytest.fixture(scope="module")
def with_proxy(lab):
    settings = 'allow = ["*@example.org"]\nproxy_header = "X-Forwarded-User"\n'
    with behind_nginx(lab, *free_ports(2), settings, ["a@example.org", "a@example.com"]) as urls:
        yield urls


def visitor(browser, user=None, **options):
    """The browser does not know the lab's authority. `user` is for nginx."""
    login = {"username": user, "password": PASSWORD} if user else None
    return tab(browser, ignore_https_errors=True, http_credentials=login, **options)


def pages_with_data(page, url):
    """How many of the pages show anything of the ledger."""
    count = 0
    for each in PAGES:
        follow(page, f"{url}/{each.path}")
        expect(page).to_have_title(f"{each.title} · gpuledger")
        settle(page)
        count += "2026-" in page.inner_text("body")
    return count


def log_in(page, url, user):
    visit(page, url)
    page.get_by_role("button", name="Log in").click()
    page.locator("[name=login]").fill(user)
    page.locator("[name=password]").fill(PASSWORD)
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("button", name="Log out")).to_be_visible()
    settle(page)


def test_a_listed_user_sees_every_page_and_only_while_logged_in(browser, with_oidc):
    with visitor(browser) as page:
        visit(page, with_oidc)
        assert pages_with_data(page, with_oidc) == 0
        log_in(page, f"{with_oidc}/jobs?job=30", "listed")
        expect(page.locator("h1")).to_contain_text("of job 30 failed")
        assert {each["secure"] for each in page.context.cookies() if "streamlit" in each["name"]} == {True}
        assert pages_with_data(page, with_oidc) == len(PAGES)
        page.get_by_role("button", name="Log out").click()
        page.get_by_role("button", name="Yes, sign me out").click()
        expect(page.locator("h1")).to_have_text("Log in to gpuledger.")


def test_links_keep_the_sub_path_also_after_a_filter_on_the_overview(browser, with_oidc):
    with visitor(browser) as page:
        log_in(page, with_oidc, "listed")
        page.get_by_role("combobox", name="Period").click()
        page.get_by_role("option").first.click()
        page.wait_for_url("**period=**")
        settle(page)
        targets = page.locator("a[data-go]").evaluate_all("links => links.map(link => link.href)")
        assert targets and [each for each in targets if not each.startswith(f"{with_oidc}/")] == []
        page.get_by_role("link", name="Drains", exact=True).click()
        page.reload()
        expect(page).to_have_title("Drains · gpuledger")


def test_an_alerts_link_opens_its_entry_in_the_runbook_with_no_login(browser, with_oidc):
    links = links_of(Alert("GpuledgerRebootLoop", "info", "", ""), Settings(web={"url": with_oidc}))
    with visitor(browser) as page:
        page.goto(links["runbook_url"])
        expect(page.get_by_role("heading", name="GpuledgerRebootLoop")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("user", "why"), [("stranger", "stranger@example.org"), ("unverified", "no verified")]
)
def test_anyone_else_who_logs_in_is_told_why_and_sees_no_page(browser, with_oidc, user, why):
    with visitor(browser) as page:
        log_in(page, with_oidc, user)
        expect(page.locator(".answer")).to_contain_text(why)
        assert pages_with_data(page, with_oidc) == 0


@pytest.mark.parametrize(
    ("claims", "scopes"),
    [({"openid": ["sub", "groups"]}, "[]"), ({"groups": ["groups"]}, '["groups"]')],
    ids=["in the identity token", "on request"],
)
def test_one_of_many_groups_lets_its_member_in(browser, lab, claims, scopes):
    with behind_oidc(lab, claims, "gpu-ops", f'claim = "groups"\nscopes = {scopes}') as url:
        for user, headline in (("listed", "of job 30 failed"), ("stranger", "You do not have access.")):
            with visitor(browser) as page:
                log_in(page, f"{url}/jobs?job=30", user)
                expect(page.locator("h1")).to_contain_text(headline)


@pytest.mark.parametrize(("user", "pages"), [("a@example.org", len(PAGES)), ("a@example.com", 0)])
def test_behind_a_proxy_only_the_listed_names_get_in_whatever_the_browser_says(
    browser, with_proxy, user, pages
):
    url, _ = with_proxy
    with visitor(browser, user, extra_http_headers={"X-Forwarded-User": "b@example.org"}) as page:
        visit(page, url)
        assert pages_with_data(page, url) == pages


def test_without_the_proxys_header_nobody_gets_in(browser, with_proxy):
    _, direct = with_proxy
    with tab(browser) as page:
        visit(page, f"{direct}/")
        assert pages_with_data(page, direct) == 0


def assert_download_is_private_and_audited(browser, page, lab, user):
    fetched = []
    page.on("request", lambda request: fetched.append(urlsplit(request.url).path))
    download = downloaded(page, "Download exclude")
    assert download.url.startswith("blob:")
    assert not [path for path in fetched if "/media/" in path and "/static/" not in path]
    with tab(browser) as stranger, pytest.raises(Error, match="ERR_FILE_NOT_FOUND"):
        stranger.goto(download.url)
    entry = lab.json("audit")[0]
    assert (entry["user"], entry["destination"]) == (user, f"download {download.suggested_filename}")


def test_a_download_after_login_has_no_link_to_copy_and_is_audited(browser, lab, with_oidc):
    with visitor(browser) as page:
        log_in(page, f"{with_oidc}/exclusions", "listed")
        assert_download_is_private_and_audited(browser, page, lab, "listed@example.org")
        follow(page, f"{with_oidc}/")
        # Megabytes, through the proxy's WebSocket.
        assert downloaded(page, "report").path().read_text().rstrip().endswith("</html>")


def test_a_download_behind_a_proxy_has_no_link_to_copy_and_is_audited(browser, lab, with_proxy):
    with visitor(browser, "a@example.org") as page:
        visit(page, f"{with_proxy[0]}/exclusions")
        assert_download_is_private_and_audited(browser, page, lab, "a@example.org")
