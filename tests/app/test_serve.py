"""What `serve` refuses, the options that it gives Streamlit, and who is let in."""

import socket

import pytest
from pydantic import ValidationError

from gpuledger.app.web.login import claimed_names, is_listed
from gpuledger.app.web.server import check_exposure, check_port, oidc_secrets, streamlit_options
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.web import Web

OIDC = {"oidc": {"issuer": "http://localhost:9400", "client_id": "app"}, "allow": ["a@example.org"]}


def test_by_default_it_listens_on_loopback_and_reports_nothing():
    options = streamlit_options(Web())
    assert options["server.address"] == "127.0.0.1"
    assert set(options["server.allowedHosts"]) == {"localhost", "127.0.0.1", "::1"}
    assert options["browser.gatherUsageStats"] is False
    assert options["client.showErrorDetails"] == "none"


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1", "app.example.org"])
def test_beyond_loopback_it_needs_a_login_or_to_be_told(address):
    with pytest.raises(Refusal, match="--allow-anonymous"):
        check_exposure(Web(address=address), False)
    check_exposure(Web(address=address), True)
    check_exposure(Web(address=address, proxy_header="X-Forwarded-Email"), False)
    check_exposure(Web(address=address, **OIDC), False)


def test_a_port_in_use_is_one_message():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Refusal, match="already in use"):
        check_port(Web(port=taken.getsockname()[1]))


@pytest.mark.parametrize(
    "values", [{"allow": ["a@example.org"]}, {"oidc": OIDC["oidc"]}, {**OIDC, "proxy_header": "X-User"}]
)
def test_half_a_login_is_refused(values):
    with pytest.raises(ValidationError):
        Web(**values)


def test_the_clients_secret_comes_from_the_environment(monkeypatch):
    web = Web(url="https://example.org/gpu/", **OIDC)
    monkeypatch.delenv("GPULEDGER_OIDC_SECRET", raising=False)
    with pytest.raises(Refusal, match="GPULEDGER_OIDC_SECRET"):
        oidc_secrets(web)
    monkeypatch.setenv("GPULEDGER_OIDC_SECRET", "secret")
    assert oidc_secrets(web)["auth"]["redirect_uri"] == "https://example.org/gpu/oauth2callback"
    assert streamlit_options(web)["server.baseUrlPath"] == "gpu"


def test_an_authority_that_cannot_be_read_stops_the_start_and_not_each_login(monkeypatch, tmp_path):
    monkeypatch.setenv("GPULEDGER_OIDC_SECRET", "secret")
    (tmp_path / "empty.pem").touch()
    for name in ("empty.pem", "missing.pem"):
        with pytest.raises(Refusal, match="ca_file"):
            oidc_secrets(Web(**OIDC | {"oidc": OIDC["oidc"] | {"ca_file": tmp_path / name}}))


def test_only_whole_names_and_whole_domains_are_listed():
    allow = ["Kim@example.org", "*@ops.example.org"]
    assert all(is_listed(name, allow) for name in ("kim@EXAMPLE.org", "any@ops.example.org"))
    strangers = (
        "", "akim@example.org", "kim@example.org.test", "\u212aim@example.org", "@ops.example.org",
        "a@devops.example.org", "a@example.com@ops.example.org",
    )  # fmt: skip
    assert not any(is_listed(name, allow) for name in strangers)


def test_an_address_that_the_provider_calls_unverified_names_nobody():
    assert claimed_names({"email": "a@example.org", "email_verified": False}, "email") == []
    assert claimed_names({"groups": ["gpu", "ops"]}, "groups") == ["gpu", "ops"]
