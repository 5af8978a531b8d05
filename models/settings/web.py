"""`[web]`: where the app listens, and who may read it."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, HttpUrl, model_validator

from gpuledger.models.settings.base import Section, SettingsPath
from gpuledger.models.settings.secrets import Secret


class OidcLogin(Section):
    issuer: Annotated[HttpUrl, Secret.IN_URL]
    client_id: str
    client_secret_env: Annotated[str, Secret.VALUE] = "GPULEDGER_OIDC_SECRET"
    # The claim that `allow` is compared with, and the scopes that make the provider give it.
    claim: str = "email"
    scopes: list[str] = ["email", "profile"]
    ca_file: SettingsPath | None = None


class Web(Section):
    address: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8501, ge=1, le=65535)
    # What people type to reach the app, when that is not localhost.
    url: Annotated[HttpUrl | None, Secret.IN_URL] = None
    allow: list[str] = []
    oidc: OidcLogin | None = None
    proxy_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9-]+$")

    @property
    def has_login(self) -> bool:
        return bool(self.oidc or self.proxy_header)

    @property
    def public_url(self) -> str:
        """The app's address for links, without any login, query or fragment."""
        if self.url:
            parts = urlsplit(str(self.url))
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
        host = "localhost" if self.address in ("127.0.0.1", "0.0.0.0", "::") else self.address
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @model_validator(mode="after")
    def _is_one_whole_login(self) -> Self:
        if self.oidc and self.proxy_header:
            raise ValueError("set either [web.oidc] or proxy_header, not both")
        if self.oidc and not self.allow:
            raise ValueError("[web.oidc] needs an `allow` list of who may log in")
        if self.allow and not self.has_login:
            raise ValueError("`allow` has no effect without [web.oidc] or proxy_header")
        return self
