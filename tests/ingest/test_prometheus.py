"""The collector against a stand-in on loopback, which can misbehave as real servers and proxies do."""

import gzip
import json
import re
import threading
import time
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpuledger.app.pipeline.servers import land_prometheus
from gpuledger.ingest.io import http as http_module
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from gpuledger.models.settings import Settings, load_settings
from tests.support import FIXTURES, at
from tests.support.metric_samples import START, dcgm, landed, reply, series
from tests.support.stand_ins import QuietHandler

SAMPLES = dcgm("XID_ERRORS", "gpu01", [0] * 90 + [79] * 30) + dcgm("GPU_TEMP", "gpu01", range(120))
RUNS = "select value, samples from landed.metric_runs where metric = 'xid' order by all"
WHOLE = [(0, 90), (79, 30)]
TOO_MANY = (FIXTURES / "metrics/error_max_samples.json").read_text()
CHECK = re.compile(r'group by \(__name__\) \(last_over_time\(\{__name__=~"(.*)"\}\[(\d+)s\]\)\)')


class Handler(QuietHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        asked = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, asked, self.headers))
        status, body, headers = self.server.answer(url.path, asked)
        body = body if isinstance(body, bytes) else body.encode()
        self.reply(status, body, headers)


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.samples, self.requests, self.lists_names = SAMPLES, [], True
        self.spoil = lambda body: (200, body, {})
        # Mimir's max_labels_query_length and max_label_values_limit, which act as its source has them.
        self.longest_listing = self.most_names = None
        self.refuse_check = lambda names, seconds: None

    def between(self, start, end):
        return [sample for sample in self.samples if start <= sample[2] <= end]

    def answer(self, path, asked):
        if path.endswith("/values"):
            return 200 if self.lists_names else 404, json.dumps(self.listing(asked)), {}
        if check := CHECK.fullmatch(asked["query"]):
            return self.check(check[1], float(asked["time"]), int(check[2]))
        name, seconds = re.fullmatch(r"(\w+).*\[(\d+)s\]", asked["query"]).groups()
        found = self.between(float(asked["time"]) - int(seconds), float(asked["time"]))
        return self.spoil(reply([sample for sample in found if sample[0]["__name__"] == name]))

    def check(self, pattern, end, seconds):
        found = {labels["__name__"] for labels, *_ in self.between(end - seconds, end)}
        names = [name for name in found if re.fullmatch(pattern, name)]
        if refusal := self.refuse_check(names, seconds):
            return 400, json.dumps({"status": "error", "error": refusal}), {}
        result = [{"metric": {"__name__": name}, "value": [end, "1"]} for name in names]
        return 200, json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}}), {}

    def listing(self, asked):
        start, end = float(asked["start"]), float(asked["end"])
        if self.longest_listing:
            start = max(start, end - self.longest_listing)
        pattern = asked.get("match[]", '".*"').split('"')[1]
        found = {labels["__name__"] for labels, *_ in self.between(start, end)}
        names = sorted(name for name in found if re.fullmatch(pattern, name))
        body = {"status": "success", "data": names[: self.most_names]}
        if self.most_names:
            limits = f"(requested limit: 0, enforced: {self.most_names})"
            body["warnings"] = [f"results may be truncated due to querier.max-label-values-limit {limits}"]
        return body

    def handle_error(self, *_):
        """A client that hangs up is part of the tests."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http_module, "LONGEST_PAUSE_SECONDS", 0)
    with StandIn() as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=[0.01], daemon=True).start()
        yield stand_in
        stand_in.shutdown()


def collect(batch, url, options=None, **entry):
    settings = Settings(prometheus=[{"url": url, **entry}] if entry else [])
    [landing] = land_prometheus(batch, [url], settings, options or ReadOptions())
    batch.merge()
    return landing


def test_old_data_is_found_without_a_span_and_each_sample_is_read_once(batch, server):
    assert collect(batch, server.url).records_read == 240
    assert landed(batch, RUNS) == WHOLE
    assert len(server.requests) < 300


def test_a_first_run_on_a_server_with_a_steady_fortnight_makes_few_requests(batch, server):
    hours = 15 * 24
    server.samples = dcgm("GPU_TEMP", "gpu01", [60] * hours, step=60)
    options = ReadOptions(since=at(days=-3650), until=at(hours=hours))
    assert collect(batch, server.url, options).records_read == hours
    assert len(server.requests) < 250


def test_a_span_includes_both_its_ends_and_does_not_hide_earlier_samples_from_a_later_run(batch, server):
    collect(batch, server.url, ReadOptions(since=at(minutes=80), until=at(minutes=99)))
    assert landed(batch, RUNS) == [(0, 10), (79, 10)]
    collect(batch, server.url)
    assert set(WHOLE) <= set(landed(batch, RUNS))


@pytest.mark.parametrize("cluster", [None, "lab"])
def test_later_runs_start_at_the_cursor_and_extend_the_same_rows(batch, server, cluster):
    for minute in (20, 45, 45, 70, 95, 120):
        server.samples = [sample for sample in SAMPLES if sample[2] < START + minute * 60]
        landing = collect(batch, server.url, ReadOptions(cluster=cluster))
    assert landing.records_read < 80
    assert landed(batch, RUNS) == WHOLE
    assert landed(batch, "select samples, total from landed.metric_rollups order by all") == [
        (60, 1770),
        (60, 5370),
    ]


def test_too_many_samples_split_the_span(batch, server):
    server.spoil = lambda body: (422, TOO_MANY, {}) if body.count("],[") > 20 else (200, body, {})
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))
    assert landed(batch, RUNS) == WHOLE


def test_an_error_that_follows_a_successful_reply_splits_the_span(batch, server):
    late = reply([]) + '{"status":"error","errorType":"422","error":"increase -search.maxSamplesPerSeries"}'
    server.spoil = lambda body: (200, late if body.count("],[") > 20 else body, {})
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))
    assert landed(batch, RUNS) == WHOLE


def test_a_reply_past_the_size_limit_splits_the_span_even_if_it_came_packed(batch, server, monkeypatch):
    monkeypatch.setattr(http_module, "MAX_REPLY_BYTES", 700)
    server.spoil = lambda body: (200, gzip.compress(body.encode()), {"Content-Encoding": "gzip"})
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))
    assert landed(batch, RUNS) == WHOLE


def test_a_server_that_lists_no_names_is_still_read(batch, server):
    server.lists_names = False
    collect(batch, server.url, ReadOptions(since=at(minutes=85), until=at(minutes=94)))
    assert landed(batch, RUNS) == [(0, 5), (79, 5)]


@pytest.mark.parametrize("limit_hours", [6, 24, 7 * 24, 32 * 24])
def test_a_silent_limit_on_the_span_of_a_listing_loses_no_history(batch, server, limit_hours):
    day = 24 * 60
    temperatures = dcgm("GPU_TEMP", "gpu01", [60] * 60, step=60)
    later = dcgm("GPU_TEMP", "gpu01", [60] * 30, start=45 * day + 90, step=60)
    rare = dcgm("XID_ERRORS", "gpu01", [79] * 3, start=day + 30)
    server.samples, server.longest_listing = temperatures + later + rare, limit_hours * 3600
    landing = collect(batch, server.url, ReadOptions(since=at(days=-40), until=at(days=100)))
    assert landing.records_read == len(server.samples)


@pytest.mark.parametrize(
    "refuse",
    [
        lambda names, seconds: None,
        lambda names, seconds: names and "too many chunks (err-mimir-max-chunks-per-query)",
        lambda names, seconds: seconds > 7 * 86400 and "too long (err-mimir-max-total-query-length)",
    ],
)
def test_two_hours_of_data_that_no_list_shows_are_found(batch, server, refuse):
    server.longest_listing, server.refuse_check = 3600, refuse
    collect(batch, server.url, ReadOptions(since=at(days=-40), until=at(days=100)))
    assert landed(batch, RUNS) == WHOLE


def test_a_server_that_cannot_check_its_lists_is_read_by_them_with_a_notice(batch, server):
    server.refuse_check = lambda names, seconds: 'parse error: unknown function with name "last_over_time"'
    landing = collect(batch, server.url)
    assert landed(batch, RUNS) == WHOLE
    assert ["went unchecked" in notice for notice in landing.notices] == [True]


def test_a_run_that_follows_closely_lists_names_once(batch, server):
    server.samples = [
        (labels, value, second - START + int(time.time()) - 7200) for labels, value, second in SAMPLES
    ]
    collect(batch, server.url, history="3h")
    server.requests.clear()
    collect(batch, server.url, history="3h")
    assert sum(path.endswith("/values") for path, *_ in server.requests) == 1


@pytest.mark.parametrize("others", [0, 10])
def test_a_limit_on_the_number_of_names_loses_no_metric(batch, server, others):
    server.samples = SAMPLES + [sample for number in range(others) for sample in series(f"A{number}", [1])]
    server.most_names = 5
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))
    assert landed(batch, RUNS) == WHOLE


def test_a_list_that_is_cut_even_of_our_own_names_is_refused(batch, server):
    server.most_names = 1
    with pytest.raises(Refusal, match="max_label_values_limit"):
        collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))


def test_a_fault_metric_that_we_do_not_read_is_counted(batch, server):
    server.samples = SAMPLES + dcgm("NEW_ERROR_TOTAL", "gpu01", [0, 2, 2]) + dcgm("SM_CLOCK", "gpu01", [9])
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))
    assert landed(batch, "select wording, records from landed.unrecognised") == [
        ("DCGM_FI_DEV_NEW_ERROR_TOTAL", 2)
    ]


def test_only_a_label_name_that_needs_quotes_gets_them(batch, server):
    server.samples = dcgm("XID_ERRORS", "pod", [0], **{"k8s.host": "gpu07"})
    match = {"site": "a", "k8s.cluster.name": "b", 'x"} or up{': "c"}
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=1)), match=match, host_label="k8s.host")
    assert r'{site="a","k8s.cluster.name"="b","x\"} or up{"="c"}[' in server.requests[-1][1]["query"]
    assert landed(batch, "select distinct host from landed.metric_runs") == [("gpu07",)]


PASSING = {
    "HTTP 502": lambda body: (502, "<html>Bad gateway</html>", {}),
    "HTTP 429": lambda body: (429, "rate limit exceeded", {"Retry-After": "1"}),
    "store is down": lambda body: (200, body[:-1] + ',"warnings":["store is down"]}', {}),
    "isPartial": lambda body: (200, body[:-1] + ',"isPartial":true}', {}),
    "cut short, or": lambda body: (200, body[: len(body) // 2], {}),
    "was cut short": lambda body: (200, body[:20], {"Content-Length": len(body)}),
}
LASTING = {
    "web page": lambda body: (200, "<!doctype html><title>Sign in</title>", {}),
    "refused the login": lambda body: (401, "", {}),
    "redirects": lambda body: (302, "", {"Location": "/login"}),
    "no query API": lambda body: (404, "", {}),
    "shorter span did not help": lambda body: (422, TOO_MANY, {}),
    "took it too long": lambda body: (503, '{"status":"error","errorType":"timeout","error":"slow"}', {}),
    "HTTP 200: broken": lambda body: (200, '{"status":"error","error":"broken"}', {}),
    "not a list of samples": lambda body: (200, '{"status":"success"}', {}),
}


@pytest.mark.parametrize("says", PASSING)
def test_a_passing_fault_is_tried_again(batch, server, says):
    faults = [PASSING[says]] * 2
    server.spoil = lambda body: faults.pop()(body) if faults and "79" in body else (200, body, {})
    collect(batch, server.url, ReadOptions(since=at(), until=at(hours=2)))
    assert not faults
    assert landed(batch, RUNS) == WHOLE


@pytest.mark.parametrize("says", PASSING | LASTING)
def test_a_spoilt_reply_is_refused_and_moves_no_cursor(batch, server, says):
    healthy = server.spoil
    server.spoil = lambda body: (PASSING | LASTING)[says](body) if '"79"' in body else healthy(body)
    with pytest.raises(Refusal, match=says):
        collect(batch, server.url)
    assert landed(batch, RUNS) == []
    assert landed(batch, "from landed.meta where name like 'cursor/%'") == []


def test_a_silent_server_times_out(batch, server):
    released = threading.Event()
    server.answer = lambda *_: released.wait()
    with pytest.raises(Refusal, match="raise `timeout`"):
        collect(batch, server.url, timeout="0.2s", retries=1)
    released.set()


def test_token_tenant_prefix_and_match_reach_the_server(batch, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret\n")
    collect(batch, f"{server.url}/prometheus/", token_env="TOKEN", tenant="gpu", match={"site": 'a"} or up{'})
    path, asked, headers = server.requests[-1]
    assert path == "/prometheus/api/v1/query"
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == ("Bearer s3cret", "gpu")
    assert r'{site="a\"} or up{"}[' in asked["query"]
    assert asked["partial_response"] == "false"


def test_a_login_in_the_url_is_sent_and_never_kept_or_repeated(batch, server):
    url = server.url.replace("//", "//me:s3cr%2Ft@") + "/graph?key=s3cr"
    collect(batch, url)
    assert server.requests[-1][2]["Authorization"] == "Basic bWU6czNjci90"
    assert landed(batch, "select source from landed.readings") == [(server.url,)]
    assert "s3cr" not in repr(landed(batch, "from landed.meta"))
    server.spoil = lambda body: (400, "bad request from me:s3cr/t, Basic bWU6czNjci90", {})
    with pytest.raises(Refusal, match=r"me:\[hidden\], Basic \[hidden\]"):
        collect(batch, url)


@pytest.mark.parametrize("echo", ["s3/c+r=", r"s3\/c\u002Br\u003d", "s3%2Fc%2Br%3D"])
@pytest.mark.parametrize("entry", [{"token_env": "TOKEN"}, {"headers": {"Authorization": "Bearer s3/c+r="}}])
def test_a_token_is_hidden_however_the_server_repeats_it(batch, server, monkeypatch, entry, echo):
    monkeypatch.setenv("TOKEN", "s3/c+r=")
    server.answer = lambda *_: (400, f"bad token {echo}!", {})
    with pytest.raises(Refusal, match=r"bad token \[hidden\]!"):
        collect(batch, server.url, **entry)


def test_a_token_that_was_put_in_place_of_its_file_is_not_repeated(batch, server):
    with pytest.raises(Refusal, match="token_file") as refusal:
        collect(batch, server.url, token_file="s3cret")
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["me:s3cret@127.0.0.1", "http://me:s3cret/x@127.0.0.1", "http://me:12#s3cret@127.0.0.1"]
)
def test_a_bad_url_is_refused_without_repeating_it(batch, site, url):
    with pytest.raises(Refusal) as on_the_command_line:
        collect(batch, url)
    with pytest.raises(Refusal) as in_the_settings:
        load_settings(site.write("gpuledger.toml", f'[[prometheus]]\nurl = "{url}"'))
    assert "s3cret" not in f"{on_the_command_line.value} {in_the_settings.value}"


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ({"token_env": "NOT_SET_ANYWHERE"}, "is not set"),
        ({"username": "me", "password_file": "absent"}, "Cannot read the token_file or password_file"),
        ({"ca_file": "absent"}, "ca_file"),
    ],
)
def test_a_missing_secret_is_named_before_any_request(batch, server, entry, says):
    with pytest.raises(Refusal, match=says):
        collect(batch, server.url, **entry)
    assert not server.requests


def test_a_server_that_has_stopped_gets_one_message(batch, server):
    server.shutdown()
    server.server_close()
    with pytest.raises(Refusal, match="Cannot connect"):
        collect(batch, server.url)
