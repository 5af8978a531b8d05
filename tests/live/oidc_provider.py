"""A small OpenID Connect provider on loopback: discovery, the code flow, and signed identity tokens."""

import json
import secrets
import time
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID, CLIENT_SECRET = "app", "secret"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, issuer = urlsplit(self.path), self.server.issuer
        query = dict(parse_qsl(url.query))
        if url.path == "/keys":
            self._send(json.dumps({"keys": [self.server.key.as_dict(private=False)]}))
        elif url.path != "/authorize":
            endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
            self._send(
                json.dumps({"issuer": issuer} | {key: f"{issuer}/{to}" for key, to in endpoints.items()})
            )
        elif "user" not in query:
            links = (
                f'<a href="?{urlencode({**query, "user": name})}">{name}</a>' for name in self.server.users
            )
            self._send(" ".join(links), kind="text/html")
        else:
            code = secrets.token_hex()
            self.server.grants[code] = query
            back = f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"
            self._send("", 302, Location=back)

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if (
            self.headers["Authorization"]
            != f"Basic {b64encode(f'{CLIENT_ID}:{CLIENT_SECRET}'.encode()).decode()}"
        ):
            self._send(json.dumps({"error": "invalid_client"}), 401)
            return
        grant, now = self.server.grants.pop(form["code"]), int(time.time())
        claims = {"iss": self.server.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 600}
        claims |= {"sub": grant["user"], "nonce": grant["nonce"], **self.server.users[grant["user"]]}
        token = jwt.encode({"alg": "RS256", "kid": "only"}, claims, self.server.key)
        self._send(json.dumps({"access_token": "unused", "token_type": "Bearer", "id_token": token}))

    def _send(self, text, status=200, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def oidc_provider(users):
    """Yields the issuer. Its login page has a link for each user, who gets those claims."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.issuer = f"http://127.0.0.1:{server.server_port}"
        server.users, server.grants = users, {}
        server.key = RSAKey.generate_key(2048, {"kid": "only"})
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.issuer
        finally:
            server.shutdown()
