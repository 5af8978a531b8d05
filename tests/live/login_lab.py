"""A real nginx, set up by deploy/nginx.conf, and a real OIDC provider, on loopback with TLS.

Both take their certificate from the folder that they are given. The scripts in .ci/install/ install them.
"""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import wait_for

CLIENT_ID, CLIENT_SECRET, PASSWORD = "gpuledger", "lab-client-secret", "lab-password"
CHECKOUT = Path(__file__).parents[2]
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    {site}
}}
"""


@contextmanager
def _listening(folder, port, *command, env=None):
    log = folder / f"{port}.log"

    def is_up():
        assert process.poll() is None, log.read_text()
        socket.create_connection(("127.0.0.1", port)).close()
        return True

    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            wait_for(is_up, command[0])
            yield
        finally:
            process.kill()


@contextmanager
def nginx(folder, port, app_port, users=()):
    """With `users`, it asks for their password itself."""
    site = (CHECKOUT / "deploy/nginx.conf").read_text()
    for theirs, ours in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:8501": f"127.0.0.1:{app_port}",
        "/etc/ssl/certs/gpuledger.crt": "lab.crt",
        "/etc/ssl/private/gpuledger.key": "lab.key",
        "/etc/nginx/gpuledger.htpasswd": f"users-{port}",
        **({"#auth": "auth", "#proxy": "proxy"} if users else {}),
    }.items():
        assert theirs in site
        site = site.replace(theirs, ours)
    (folder / f"users-{port}").write_text("".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users))
    (folder / f"nginx-{port}.conf").write_text(NGINX.format(site=site))
    with _listening(
        folder, port, "/usr/sbin/nginx", "-p", folder, "-c", f"nginx-{port}.conf", "-e", "stderr"
    ):
        yield


@contextmanager
def oidc_provider(folder, port, users, redirect, claims):
    """Yields the issuer. `users` has each one's claims, and `claims` those that each scope gives.

    Only the claims of the scope `openid` are in its identity tokens; the rest must be asked for.
    """
    tools = CHECKOUT / ".tools/oidc"
    client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    client |= {"redirect_uris": [redirect], "post_logout_redirect_uris": [redirect]}
    choices = json.dumps({"port": port, "client": client, "users": users, "claims": claims})
    env = {**os.environ, "NODE_PATH": str(tools / "node_modules")}
    script = Path(__file__).with_name("oidc_provider.cjs")
    with _listening(folder, port, tools / "bin/node", script, choices, env=env):
        yield f"https://127.0.0.1:{port}"
