"""Starting Streamlit with safe options, whatever its own files and defaults say."""

import ipaddress
import os
import secrets
import socket
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuledger.app.web.settings import ServedSettings
from gpuledger.dashboards.charts.palette import ACCENT
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.web import Web

# The script runs in this process, and takes the ledger and the settings from here.
served: tuple[Path, ServedSettings]


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def check_exposure(web: Web, is_open_on_purpose: bool) -> None:
    if not (is_loopback(web.address) or web.has_login or is_open_on_purpose):
        raise Refusal(
            f"On {web.address}, anyone who reaches this machine could read the ledger. Set [web.oidc] or "
            "proxy_header in gpuledger.toml, or pass --allow-anonymous if that is what you want."
        )


def streamlit_options(web: Web) -> dict[str, Any]:
    # Naming the hosts stops a foreign page from reaching a loopback app through its own DNS name.
    names = ["localhost", "127.0.0.1", "::1", web.address, *([web.url.host] if web.url else [])]
    return {
        "server.address": web.address,
        "server.port": web.port,
        "server.baseUrlPath": ((web.url and web.url.path) or "").strip("/"),
        "server.allowedHosts": names if web.url or is_loopback(web.address) else [],
        "server.corsAllowedOrigins": [web.public_url],
        "server.enableCORS": True,
        "server.enableXsrfProtection": True,
        "server.enableStaticServing": False,
        "server.enableAgentApi": False,
        "server.headless": True,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        "global.developmentMode": False,
        "runner.magicEnabled": False,
        "logger.hideWelcomeMessage": True,
        "logger.level": "warning",
        "client.showErrorDetails": "none",
        "client.showErrorLinks": False,
        "client.toolbarMode": "viewer",
        "theme.light.primaryColor": ACCENT,
        "theme.dark.primaryColor": ACCENT,
        "theme.dark.backgroundColor": "#11161c",
        "theme.dark.secondaryBackgroundColor": "#1c242d",
        "theme.light.secondaryBackgroundColor": "#f3f5f7",
    }


def oidc_secrets(web: Web) -> dict[str, Any]:
    if web.oidc is None:
        return {}
    if find_spec("authlib") is None:
        raise Refusal("OIDC login needs an extra. Run `pip install 'gpuledger[login]'`.")
    if not (secret := os.environ.get(web.oidc.client_secret_env)):
        raise Refusal(f"{web.oidc.client_secret_env} is not set. Put the OIDC client's secret in it.")
    # Streamlit would send prompt=select_account, which a provider may refuse.
    client = {"prompt": "", "scope": " ".join(dict.fromkeys(["openid", *web.oidc.scopes]))}
    if web.oidc.ca_file:
        try:
            ssl.create_default_context(cafile=web.oidc.ca_file)
        except OSError:
            raise Refusal(
                f"No certificate can be read from {web.oidc.ca_file}. Check ca_file under [web.oidc]."
            ) from None
        client["verify"] = str(web.oidc.ca_file)
    return {
        "auth": {
            "client_kwargs": client,
            "redirect_uri": f"{web.public_url}/oauth2callback",
            # A restart logs everyone out, and there is no key to keep safe.
            "cookie_secret": secrets.token_hex(32),
            "client_id": web.oidc.client_id,
            "client_secret": secret,
            "server_metadata_url": f"{str(web.oidc.issuer).rstrip('/')}/.well-known/openid-configuration",
        }
    }


def complete_logins(claim: str) -> None:
    """Ask the provider for the claims that its identity token lacks. Streamlit reads only the token.

    A provider need not put any but `sub` there (OpenID Connect Core, section 5.4).
    """
    from authlib.integrations.starlette_client import StarletteOAuth2App

    exchange = StarletteOAuth2App.authorize_access_token

    async def exchange_and_ask(client: Any, request: Any) -> Any:
        token = await exchange(client, request)
        if claim not in token["userinfo"] and "userinfo_endpoint" in client.server_metadata:
            claims = await client.userinfo(token=token)
            # No more than is used, since it all goes into a cookie. An address stays with its own mark.
            wanted = {claim} if "email" in token["userinfo"] else {claim, "email", "email_verified"}
            token["userinfo"] = {name: claims[name] for name in wanted & claims.keys()} | token["userinfo"]
        return token

    StarletteOAuth2App.authorize_access_token = exchange_and_ask  # type: ignore[method-assign, assignment]


def check_port(web: Web) -> None:
    family = socket.AF_INET6 if ":" in web.address else socket.AF_INET
    try:
        socket.create_server((web.address, web.port), family=family).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise Refusal(
            f"Cannot listen on {web.address}:{web.port}: {reason}. Try another --port or --address."
        ) from None


def run_server(folder: Path, settings: ServedSettings, login_secrets: dict[str, Any]) -> None:
    from streamlit import net_util
    from streamlit.runtime.secrets import secrets_singleton
    from streamlit.web import bootstrap

    global served
    served = folder, settings
    # Streamlit would ask an outside service for our address whenever a request has a foreign Origin.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    options = streamlit_options(settings.web)
    bootstrap.load_config_options(options)
    if settings.web.oidc:
        complete_logins(settings.web.oidc.claim)
        secrets_singleton.merge_programmatic_secrets(login_secrets)
    bootstrap.run(str(Path(__file__).with_name("streamlit_app.py")), False, [], options)
