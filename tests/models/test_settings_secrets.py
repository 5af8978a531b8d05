"""What of the settings a ledger may store."""

import json
import re
import tomllib
from datetime import timedelta
from enum import Enum
from typing import Annotated, Literal, get_args, get_origin

import pytest
from pydantic import AwareDatetime, BaseModel

from gpuledger.app.cli.sync import TEMPLATE
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.settings.secrets import Secret, public_values
from gpuledger.models.settings.text import as_toml, describe_changes
from gpuledger.queries.build.versions import RULE_SETTINGS

# Every other key that takes text must be marked `Secret`. Rules are public: Spark's executors get them too.
PUBLIC = {
    "": "ledger timezone database_memory",
    "files": "kind paths cluster timezone host encoding columns",
    "slurm": "cluster controller_log timezone",
    "prometheus": "ca_file tenant cluster match host_label",
    "kubernetes": "cluster kubeconfig context placement_taints",
    "loki": "ca_file tenant cluster selector match host_label timezone",
    "signature": "pattern meaning kind",
    "web": "address allow proxy_header",
    "web.oidc": "client_id claim scopes ca_file",
    "slo": "currency",
    "slo.contract": "cluster pool",
    "exclusion.pin": "hosts cluster reason",
    "advice.protected_run": "cluster pool name at timezone",
    "advice.maintenance": "cluster pool at timezone",
    "checkpoint": "partitions accounts",
    "alerts": "owner owners labels metrics_file",
    "alertmanager": "ca_file tenant",
}
SOUNDS_SECRET = re.compile("secret|token|passw|credential|auth|_key$|url|headers|command|_env$")
WITH_SECRETS = """
[[slurm]]
command_prefix = ["sshpass", "-p", "hunter2", "ssh", "login1"]
[[prometheus]]
url = "https://hunter2:hunter2@prometheus.test:9090/a?key=hunter2#hunter2"
headers = { X-Hunter2 = "hunter2" }
token_env = "hunter2"
[[prometheus]]
url = "https://prometheus.test"
username = "hunter2"
password_file = "hunter2"
[[alertmanager]]
url = "https://hunter2@alerts.test"
token_file = "hunter2"
[[alertmanager]]
url = "https://alerts.test"
username = "hunter2"
password_env = "hunter2"
[checkpoint]
command = ["ask", "--token=hunter2", "{job}"]
[repair]
power_cycle = ["ipmitool", "-P", "hunter2", "-H", "{host}-bmc"]
[web]
url = "https://ana:hunter2@app.test/gpu?key=hunter2"
allow = ["ana@lab.test"]
[web.oidc]
issuer = "https://ana:hunter2@login.test/realm"
client_id = "app"
client_secret_env = "hunter2"
"""
AWKWARD = """
aliases = { "10.0.0.17" = "gpu17", "wę\\"zeł\\u007f" = "😀" }
retention = { history = "1w", telemetry = "forever" }
reason = [{ pattern = 'CHG\\d+' }]
signature = [{ pattern = "lost lease", cause = "scheduler" }]
[exclusion]
hold = "1.5s"
pools."a.b" = { cap = 0.02 }
classes.empty = {}
pin = [{ hosts = "gpu[1-2]", reason = "two\\nlines", until = 2027-01-31 }]
[advice]
restart = "0s"
protected_run = [{ at = 22:00:00, days = ["fri"], timezone = "Europe/Berlin" }]
maintenance = [{ starts_at = 2027-01-31T10:00:00+02:00 }]
"""


def leaves(annotation):
    """The types that a value can have, or hold."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return [annotation]
    if origin is Literal:
        return []
    inner = {Annotated: arguments[:1], dict: arguments[1:]}.get(origin, arguments)
    return [leaf for each in inner for leaf in leaves(each)]


def unmarked_text_keys(model, place=""):
    for name, field in model.model_fields.items():
        if any(isinstance(mark, Secret) for mark in field.metadata):
            continue
        for kind in leaves(field.annotation):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from unmarked_text_keys(kind, f"{place}{name}.")
            elif kind not in (bool, int, float, timedelta, AwareDatetime, type(None), ...) and not (
                isinstance(kind, type) and issubclass(kind, Enum)
            ):
                yield place + name


def undeclared(model):
    public = {f"{place}.{name}".lstrip(".") for place, names in PUBLIC.items() for name in names.split()}
    return {
        key
        for key in unmarked_text_keys(model)
        if SOUNDS_SECRET.search(key) or not (key in public or key.split(".")[0] in RULE_SETTINGS)
    }


def test_every_key_that_takes_text_is_declared_secret_or_public():
    assert undeclared(Settings) == set(), "Mark it with `Secret`, or add it to PUBLIC."


def test_a_new_key_is_caught_until_it_is_declared():
    class Pager(BaseModel):
        routing: str | None = None
        marked: Annotated[str, Secret.VALUE] = ""
        retries: int = 0

    class WithPager(Settings):
        pager: list[Pager] = []  # noqa: RUF012

    assert undeclared(WithPager) - undeclared(Settings) == {"pager.routing"}


def test_no_secret_is_among_the_public_values_and_the_login_of_the_app_stays(site):
    values, withheld = public_values(load_settings(site.write("gpuledger.toml", WITH_SECRETS)))
    assert "hunter2" not in json.dumps([values, withheld]).lower()
    copy = Settings.model_validate(values)
    assert copy.prometheus[0].url == "https://prometheus.test:9090/a"
    assert (str(copy.web.oidc.issuer), copy.web.allow) == ("https://login.test/realm", ["ana@lab.test"])
    assert {"slurm.0.command_prefix", "prometheus.0.url", "prometheus.0.headers"} <= set(withheld)
    assert "prometheus.1.url" not in withheld


def test_public_values_give_the_same_settings_again_also_by_way_of_toml(site):
    settings = load_settings(site.write("etc/gpuledger.toml", AWKWARD + '[[files]]\npaths = "logs/*"'))
    values, _ = public_values(settings)
    for again in (json.loads(json.dumps(values)), tomllib.loads(as_toml(values))):
        copy = Settings.model_validate(again)
        assert copy == settings
        assert copy.exclusion.pools["a.b"].model_fields_set == {"cap"}


def test_the_templates_settings_survive_being_stored(site):
    text = re.sub(r"(?m)^#(?=\S)", "", TEMPLATE.read_text())
    values, _ = public_values(load_settings(site.write("gpuledger.toml", text)))
    assert values["slurm"][0]["history"] == "90d"
    assert public_values(Settings.model_validate(tomllib.loads(as_toml(values))))[0] == values


@pytest.mark.parametrize(
    ("old", "new", "described"),
    [
        ({"slo": {"window": "7d"}}, {"slo": {"window": "9d"}}, ['set slo.window = "9d" (was "7d")']),
        ({"aliases": {"a.b": "c"}}, {}, ['unset aliases."a.b" (was "c")']),
        ({"xid": [{"code": 1}]}, {"xid": [{"code": 2}, {"code": 1}]}, ["added xid {code = 2}"]),
        ({"xid": [{"code": 1}, {"code": 2}]}, {"xid": [{"code": 2}, {"code": 1}]}, ["rearranged xid"]),
    ],
)
def test_a_change_is_described_by_its_key(old, new, described):
    assert describe_changes(old, new) == described
