"""Requests to one server. A reply is either whole or an error."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import requests
import urllib3
from prometheus_api_client import PrometheusConnect

from gpuledger.ingest.io.http import BadQuery, TooMuch, TooSlow, Transient, body_of, retrying
from gpuledger.ingest.io.login import login_for
from gpuledger.ingest.sources.metrics.replies import (
    UNDECODABLE,
    Data,
    Envelope,
    Samples,
    labels_of,
    samples_of,
)
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.prometheus import PrometheusSource

_ERROR_BYTES = 64 * 1024
# Thanos otherwise answers without a store that is down, or from downsampled data. Others ignore these.
_WHOLE_AND_RAW = {"partial_response": "false", "max_source_resolution": "0s", "deny_partial_response": "1"}
# As Prometheus, Mimir, Thanos and VictoriaMetrics word it.
_TOO_MUCH = re.compile(
    r"too many samples|err-mimir-max-|exceed\w* .{0,40}limit|limit .{0,40}exceeded"
    r"|-search\.max|ResourceExhausted",
    re.IGNORECASE,
)
# Mimir adds this to every list under that limit, also to a whole one.
_LIST_LIMIT = re.compile(r"max-label-values-limit \(requested limit: \d+, enforced: (\d+)\)")


class NoSuchEndpoint(Refusal):
    pass


class ListCut(Refusal):
    """Asking for fewer names may succeed."""


class Server:
    def __init__(self, source: PrometheusSource) -> None:
        self._source = source
        self._login = login_for(source)
        self._timeout = source.timeout.total_seconds()
        self._retrying = retrying(source.retries)
        session = requests.Session()
        session.stream = True
        session.hooks["response"].append(self._read_reply)
        if source.ca_file:
            if not source.ca_file.exists():
                raise Refusal(f"{source.ca_file} does not exist. Check ca_file.")
            session.verify = str(source.ca_file)
        self._client = PrometheusConnect(
            url=source.address,
            headers=source.all_headers,
            auth=self._login,
            session=session,
            # urllib3 would not try again after a reply that is partial or cut short.
            retry=urllib3.Retry(0, read=False),
            timeout=self._timeout,
        )

    def close(self) -> None:
        self._client.close()

    def names(self, start_ms: int, end_ms: int, selector: str | None = None) -> set[str]:
        """Metric names. Servers answer by whole blocks, so some may have no sample in the span."""
        span = {"start": _seconds(start_ms), "end": _seconds(end_ms), **_WHOLE_AND_RAW}
        span |= {"match[]": selector} if selector else {}
        try:
            return self._retrying(self._ask, self._client.get_label_values, "__name__", span) or set()
        except UNDECODABLE:
            raise NoSuchEndpoint(
                "It does not list its metric names as Prometheus does. Check the URL."
            ) from None

    def names_with_samples(self, selector: str, start_ms: int, end_ms: int) -> set[str]:
        """Exact, unlike a list. The server reads each sample that matches, so ask for what is unlikely."""
        query = f"group by (__name__) (last_over_time({_over(selector, start_ms, end_ms)}))"
        return {labels_of(each).get("__name__", "") for each in self._query(query, end_ms).spellings}

    def samples(self, selector: str, start_ms: int, end_ms: int) -> Samples:
        """Raw samples after the start, up to and at the end."""
        samples = self._query(_over(selector, start_ms, end_ms), end_ms)
        # Prometheus 2 includes the left edge, and 3 does not.
        at = samples.frame["at"]
        return Samples(samples.spellings, samples.frame.filter((at > start_ms) & (at <= end_ms)))

    def _query(self, query: str, at_ms: int) -> Samples:
        moment = {"time": _seconds(at_ms), **_WHOLE_AND_RAW}
        try:
            return samples_of(self._retrying(self._ask, self._client.custom_query, query, moment))
        except UNDECODABLE as error:
            raise Refusal(f"Its reply is not a list of samples ({error}). Check the URL.") from None

    def _ask(self, request: Callable[..., Any], subject: str, params: dict[str, str]) -> Any:
        try:
            return request(subject, params=params)
        except requests.exceptions.SSLError:
            raise Refusal(
                "No trusted TLS connection could be made. For a private certificate authority set ca_file "
                "in its [[prometheus]] entry; for a server without TLS use http://."
            ) from None
        except (requests.Timeout, urllib3.exceptions.TimeoutError, TimeoutError):
            raise Transient(
                f"No whole reply within {self._timeout:g} s. Check the server, or raise `timeout`."
            ) from None
        except urllib3.exceptions.HTTPError:
            raise Transient(
                "Its reply was cut short. Check the server and any proxy, then run again."
            ) from None
        except (OSError, UnicodeError):
            raise Transient("Cannot connect. Check the URL, and that the server is running.") from None

    def _read_reply(self, response: requests.Response, **_: Any) -> None:
        """Check what the client does not: the reply's size, its deadline and its warnings."""
        with response:
            data = self._checked(response, body_of(response, self._timeout))
        # The standard decoder would build an object for each sample.
        shape = Data if response.request.path_url.partition("?")[0].endswith("/query") else set[str] | None
        response.json = lambda **_: {"data": msgspec.json.decode(data, type=shape)}  # type: ignore[method-assign]

    def _checked(self, response: requests.Response, body: bytearray) -> msgspec.Raw:
        # VictoriaMetrics streams, so it tells of a late failure after a reply that began as a success.
        failure_start = max(body.rfind(b'{"status":"error"', -_ERROR_BYTES), 0)
        try:
            reply = msgspec.json.decode(body[failure_start:] if failure_start else body, type=Envelope)
        except UNDECODABLE:
            reply = None
        if response.status_code != 200 or (reply and reply.status != "success"):
            raise self._failure(response, reply, body)
        if reply is None and body.lstrip().startswith(b"<"):
            raise Refusal(
                "It answered with a web page. Check the URL's path, and any login proxy in front of it."
            )
        if reply is None:
            raise Transient("Its reply is cut short, or not Prometheus' JSON. Check the URL and any proxy.")
        for warning in reply.warnings or []:
            if limit := _LIST_LIMIT.search(warning):
                if len(msgspec.json.decode(reply.data, type=list[str] | None) or []) >= int(limit[1]):
                    raise ListCut(f"It lists only {limit[1]} metric names. Raise its max_label_values_limit.")
                reply.warnings = [each for each in reply.warnings or [] if each != warning]
        if why := reply.why_partial():
            raise Transient(
                f"It marked its reply as partial ({self._login.quote(why)}). Run again when it is healthy."
            )
        return reply.data

    def _failure(self, response: requests.Response, reply: Envelope | None, body: bytearray) -> Refusal:
        code = response.status_code
        text = reply.error if reply else "" if b"<" in body[:100] else body[:10_000].decode(errors="replace")
        said = f"HTTP {code}: {self._login.quote(text)}" if text.strip() else f"HTTP {code}"
        if code in (401, 403):
            return Refusal(
                f"It refused the login (HTTP {code}). In its [[prometheus]] entry of gpuledger.toml, "
                "set token_file, or username and password_file, and tenant if it needs one."
            )
        if 300 <= code < 400:
            return Refusal(f"It redirects (HTTP {code}), and a login is not sent on. Give the API's own URL.")
        if code in (404, 405):
            return NoSuchEndpoint(
                f"There is no query API here (HTTP {code}). Check the path, such as /prometheus."
            )
        if code == 413 or (code != 429 and _TOO_MUCH.search(text[:10_000])):
            return TooMuch(f"It refused a query as too large ({said}).")
        if code == 504 or (reply and reply.error_type == "timeout"):
            return TooSlow(f"A query took it too long ({said}).")
        if code == 429 or code >= 500:
            return Transient(f"It failed ({said}). Run again when it is healthy.", response)
        return BadQuery(f"It refused a query ({said}). Check its [[prometheus]] entry.")


def _over(selector: str, start_ms: int, end_ms: int) -> str:
    return f"{selector}[{-((start_ms - end_ms) // 1000)}s]"


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}"
