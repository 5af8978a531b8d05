"""Logins, servers that misbehave, and streams that the defaults must not guess about."""

import json
import threading
from base64 import b64encode

import pytest

from gpuledger.app.pipeline.servers import land_loki
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings
from gpuledger.models.settings.loki import LokiSource
from tests.ingest.loki.stand_in import Line
from tests.ingest.loki.support import XID, alive, collect, covered, events, line, ns

FAULT = [("gpu01", "xid", 30)]


def with_warning(body, warning):
    return 200, json.dumps(json.loads(body) | {"warnings": [warning]}), {}


TROUBLES = {
    "HTTP 429": lambda _: (429, "too many outstanding requests", {"Retry-After": "1"}),
    "HTTP 502": lambda _: (502, "<html>Bad Gateway</html>", {}),
    "too long": lambda _: (504, "request timed out, decrease the duration of the request", {}),
    "not Loki's JSON": lambda body: (200, body[:-9], {}),
    "cut short": lambda body: (200, body, {"Content-Length": len(body) + 9}),
    "may be partial": lambda body: with_warning(body, "a store did not answer"),
    "too large": lambda _: (500, "rpc error: code = ResourceExhausted desc = larger than max (9 vs. 4)", {}),
}


@pytest.fixture(autouse=True)
def _lines(loki):
    loki.lines = [*alive("gpu01", 0, 100), line(30)]


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_passing_fault_loses_nothing(batch, loki, trouble):
    loki.spoil = lambda _, body: TROUBLES[trouble](body) if len(loki.requests) in (1, 3) else None
    collect(batch, loki)
    assert (events(batch), covered(batch)) == (FAULT, [("gpu01", 0, 95)])


@pytest.mark.parametrize("trouble", TROUBLES)
def test_a_lasting_fault_lands_no_coverage_and_leaves_the_cursor(batch, loki, trouble):
    loki.spoil = lambda asked, body: TROUBLES[trouble](body) if "SXid" in asked["query"] else None
    with pytest.raises(Refusal, match=trouble):
        collect(batch, loki, 300)
    batch.merge()
    assert covered(batch) == []
    loki.spoil = lambda *_: None
    collect(batch, loki, 301)
    assert events(batch) == FAULT


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ((200, "<!DOCTYPE html>", {}), "not Grafana's"),
        ((302, "", {"Location": "/login"}), "URL before /loki/api/v1"),
        ((404, "404 page not found", {}), "URL before /loki/api/v1"),
        ((403, "", {}), "`token_file`"),
        ((400, "stream selector is missing required matchers [env]", {}), r"\[env\].*`match`"),
    ],
)
def test_a_reply_that_no_retry_mends_names_what_to_change(batch, loki, reply, advice):
    loki.spoil = lambda *_: reply
    with pytest.raises(Refusal, match=advice):
        collect(batch, loki)
    assert len(loki.requests) == 1


def test_a_server_that_hangs_is_given_up_after_a_few_timeouts(batch, loki):
    released = threading.Event()
    loki.spoil = lambda *_: released.wait(30) and None
    with pytest.raises(Refusal, match=r"`timeout` of 0\.05 s"):
        collect(batch, loki, entry={"timeout": "0.05s"})
    released.set()
    assert len(loki.requests) <= 6


def test_the_new_engines_warning_and_bytes_that_are_no_text_stop_nothing(batch, loki):
    loki.lines.append(Line(ns(40), {"job": "kernel", "node": "gpu02"}, XID + "\udcff"))
    warning = ', "warnings": ["Query was executed using the new experimental query engine."]}'
    loki.spoil = lambda _, body: (200, body[:-1] + warning, {})
    collect(batch, loki)
    assert events(batch) == [*FAULT, ("gpu02", "xid", 40)]


def test_a_server_that_blocks_metric_queries_gives_events_and_no_more_coverage(batch, loki):
    loki.spoil = lambda asked, _: (400, "query blocked by policy", {}) if "step" in asked else None
    assert "would not count lines" in collect(batch, loki).notices[0]
    assert (events(batch), covered(batch)) == (FAULT, [("gpu01", 30, 30)])


def test_a_tenant_is_asked_for_and_sent_with_the_login_which_no_error_repeats(batch, loki, monkeypatch):
    loki.tenant = "gpu"
    with pytest.raises(Refusal, match="Set `tenant`"):
        collect(batch, loki)
    monkeypatch.setenv("LOKI_PASSWORD", "hunter2")
    entry = {"tenant": "gpu", "username": "ana", "password_env": "LOKI_PASSWORD"}
    assert collect(batch, loki, entry=entry).source == f"{loki.url} (tenant=gpu)"
    assert loki.requests[-1][1]["Authorization"] == f"Basic {b64encode(b'ana:hunter2').decode()}"
    loki.spoil = lambda *_: (400, f"hunter2 in {loki.requests[-1][1]['Authorization']}", {})
    with pytest.raises(Refusal, match=r"\[hidden\] in Basic \[hidden\]"):
        collect(batch, loki, entry=entry)


@pytest.mark.parametrize("path", ["/", "/loki/api/v1/push", "/loki/api/v1/query_range?limit=1", "/otlp"])
def test_a_url_from_a_shippers_settings_names_the_same_server(path):
    assert LokiSource(url=f"https://ana:hunter2@logs.test/loki{path}").name == "https://logs.test/loki"


@pytest.mark.parametrize(
    "selector", ["", "kernel", "{}", "{job=kernel}", 'rate({job="a"}[5m])', '{job="a"} # b']
)
def test_a_selector_that_is_no_log_query_is_refused_unsent(batch, loki, selector):
    with pytest.raises(Refusal, match=r"--selector: write it as"):
        collect(batch, loki, selector=selector)
    assert loki.requests == []


def test_a_bad_url_is_not_repeated(batch):
    with pytest.raises(Refusal, match="not a server's URL") as refusal:
        land_loki(batch, ["ana:hunter2@loki"], Settings(), ReadOptions())
    assert "hunter2" not in str(refusal.value)


def test_pods_are_not_read_unless_selected(batch, loki):
    loki.lines = [Line(ns(30), {"job": "ml/jupyter-kernel", "namespace": "ml", "node_name": "gpu01"}, XID)]
    with pytest.raises(Refusal, match="--selector"):
        collect(batch, loki)
    collect(batch, loki, selector='{namespace="ml"}')
    assert events(batch) == FAULT


def test_a_program_cannot_pass_for_the_kernel(batch, loki):
    forged = json.dumps({"_TRANSPORT": "kernel", "MESSAGE": XID})
    loki.lines = [
        line(30, text=forged, unit="job", shipper=each) for each in ("promtail-journal", "fluent-bit")
    ]
    collect(batch, loki)
    assert (events(batch), covered(batch)) == ([], [])


def test_lines_without_a_known_host_label_are_refused_until_it_is_named(batch, loki):
    loki.lines = [Line(ns(minute), {"job": "kernel", "machine": "gpu01"}, XID) for minute in (30, 50)]
    with pytest.raises(Refusal, match=r"--map host=LABEL.*job, machine\."):
        collect(batch, loki)
    collect(batch, loki, columns={"host": "machine"})
    assert (events(batch)[:1], covered(batch)) == (FAULT, [("gpu01", 30, 50)])


def test_a_host_label_can_be_a_json_field_and_outranks_the_journals(batch, loki):
    text = json.dumps({"_HOSTNAME": "ip-10-0-0-1", "asset": "gpu01", "_TRANSPORT": "kernel", "MESSAGE": XID})
    loki.lines = [Line(ns(30), {"job": "journal"}, text)]
    collect(batch, loki, entry={"host_label": "asset"})
    assert (events(batch), covered(batch)) == (FAULT, [("gpu01", 30, 30)])


@pytest.mark.parametrize("text", [json.dumps({"text": XID}), f"level=warn | {XID}"])
def test_kernel_lines_in_an_unknown_wrapping_are_refused_and_not_read_as_health(batch, loki, text):
    loki.lines = [Line(ns(30), {"job": "kernel", "node": "gpu01"}, text)]
    with pytest.raises(Refusal, match="Unwrap them in `selector`"):
        collect(batch, loki)


def test_several_clusters_are_refused_until_one_is_matched(batch, loki):
    odd = 'we"st\\'
    loki.lines = [
        Line(ns(n), {"job": "kernel", "node": "gpu01", "cluster": c}, XID) for n, c in ((9, "e"), (30, odd))
    ]
    with pytest.raises(Refusal, match=r'match = \{ cluster = "e" \}'):
        collect(batch, loki)
    collect(batch, loki, entry={"match": {"cluster": odd}})
    assert events(batch) == FAULT
