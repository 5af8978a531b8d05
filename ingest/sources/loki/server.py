"""Requests to one Loki. A reply is either whole or an error."""

import re
from typing import Literal

import msgspec
import requests
import urllib3

from gpuledger.ingest.io.http import BadQuery, TooLarge, TooMuch, TooSlow, Transient, body_of, retrying
from gpuledger.ingest.io.login import login_for
from gpuledger.ingest.sources.kernel.shipped import Entry
from gpuledger.models.errors import Refusal
from gpuledger.models.settings.loki import LokiSource

# Loki's default for `max_entries_limit_per_query`.
PAGE_LINES = 5000
_ENTRIES_LIMIT = re.compile(r"max entries limit per query exceeded.* > ([1-9]\d*)\)")
_TOO_LARGE = re.compile(r"larger than (?:the )?max|ResourceExhausted")
_TOO_MUCH = re.compile(r"time range exceeds the limit|too many bytes|too large to execute|number of chunks")
_TOO_MANY_SERIES = re.compile(r"maximum (?:number )?of series")
# The one warning that does not mean that something is missing.
_HARMLESS = "Query was executed using the new experimental query engine"


class TooManySeries(Refusal):
    pass


class Result(msgspec.Struct):
    """A stream, whose values are times and lines, or a series, whose values are times and numbers."""

    values: list[tuple[int | float, str]]
    stream: dict[str, str] = {}
    metric: dict[str, str] = {}


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[Result] | None


class _Reply(msgspec.Struct):
    status: Literal["success"]
    data: _Data
    warnings: list[str] | None = None


class Server:
    """Times are nanoseconds."""

    def __init__(self, source: LokiSource) -> None:
        self._url = f"{source.address}/loki/api/v1/query_range"
        self._timeout = source.timeout.total_seconds()
        self._page_lines = PAGE_LINES
        self._retrying = retrying(source.retries)
        if source.ca_file and not source.ca_file.exists():
            raise Refusal(f"{source.ca_file} does not exist. Check ca_file.")
        self._verify = str(source.ca_file) if source.ca_file else True
        self._session = requests.Session()
        self._session.auth = self._login = login_for(source)
        self._session.headers.update(source.all_headers)

    def close(self) -> None:
        self._session.close()

    def page(self, query: str, start: int, end: int, most: int = PAGE_LINES) -> tuple[list[Entry], bool]:
        """The earliest lines from the start up to the end, in order, and whether there may be more."""
        while True:
            limit = min(most, self._page_lines)
            try:
                streams = self._ask("streams", query, start, end, limit=limit, direction="forward")
            except TooLarge as trouble:
                if limit == 1:
                    raise
                self._page_lines = min(trouble.most_records or limit // 2, limit - 1)
                continue
            entries = [(int(at), each.stream, text) for each in streams for at, text in each.values]
            if not all(start <= at < end for at, _, _ in entries):
                raise Refusal("It sent lines from outside the span that was asked for. Check any proxy.")
            return sorted(entries, key=lambda entry: entry[0]), len(entries) >= limit

    def series(self, query: str, start: int, end: int, step: int) -> list[Result]:
        """A metric query's values at both ends and each step between."""
        return self._ask("matrix", query, start, end, step=step // 10**9)

    def _ask(self, shape: str, query: str, start: int, end: int, **more: int | str) -> list[Result]:
        # Loki takes ten digits or fewer for seconds.
        span = {"start": f"{start:011}", "end": f"{end:011}"}
        data = self._retrying(self._get, {"query": query, **span, **more})
        if data and data.result and data.result_type != shape:
            raise BadQuery(f"It answered with {data.result_type[:20]} where {shape} was asked for.")
        return (data and data.result) or []

    def _get(self, parameters: dict[str, int | str]) -> _Data | None:
        try:
            with self._session.get(
                self._url,
                params=parameters,
                timeout=self._timeout,
                verify=self._verify,
                stream=True,
                allow_redirects=False,
            ) as response:
                body = body_of(response, self._timeout)
        except requests.exceptions.SSLError:
            raise Refusal(
                "No trusted TLS connection could be made. Set ca_file in its [[loki]] entry if the "
                "certificate authority is your own, or use http:// if the server has no TLS."
            ) from None
        except (requests.ConnectTimeout, requests.ConnectionError, UnicodeError):
            raise Transient("Cannot connect. Check the URL, and that the server is running.") from None
        except (requests.Timeout, urllib3.exceptions.TimeoutError, TimeoutError):
            raise TooSlow(f"No whole reply came within the `timeout` of {self._timeout:g} s.") from None
        except (OSError, urllib3.exceptions.HTTPError):
            raise Transient("Its reply was cut short. Check the server and any proxy.") from None
        if response.status_code == 200:
            return self._decoded(body)
        text = "" if b"<" in body[:20] else body[:10_000].decode(errors="replace")
        if response.status_code == 400 and "past now - max_query_lookback" in text:
            return None
        raise self._failure(response, text)

    def _decoded(self, body: bytearray) -> _Data:
        if body.lstrip().startswith(b"<"):
            raise Refusal(
                "It answered with a web page. Give Loki's own URL, not Grafana's or a login page's."
            )
        try:
            # Loki passes on a line's bytes as they came. Its times are numbers in quotes.
            reply = msgspec.json.decode(body.decode(errors="replace"), type=_Reply, strict=False)
        except (ValueError, RecursionError):
            raise Transient(
                "Its reply is cut short, or not Loki's JSON. Check the URL and any proxy."
            ) from None
        if warnings := [each for each in reply.warnings or () if not each.startswith(_HARMLESS)]:
            said = self._login.quote("; ".join(warnings))
            if _TOO_MANY_SERIES.search(said):
                raise TooManySeries(f"It left out series ({said}).")
            raise Transient(
                f"It warned that its reply may be partial ({said}). Run again when it is healthy."
            )
        return reply.data

    def _failure(self, response: requests.Response, text: str) -> Refusal:
        code = response.status_code
        said = f"HTTP {code}: {self._login.quote(text)}" if text.strip() else f"HTTP {code}"
        if "no org id" in text:
            return Refusal(
                "It wants a tenant. Set `tenant` in a [[loki]] entry with this URL in gpuledger.toml."
            )
        if code in (401, 403):
            return Refusal(
                f"It refused the login (HTTP {code}). In a [[loki]] entry with this URL in gpuledger.toml, "
                "set `token_file`, or `username` and `password_file`, and check `tenant`."
            )
        if 300 <= code < 400 or code in (404, 405):
            return Refusal(f"There is no query API here (HTTP {code}). Give the URL before /loki/api/v1.")
        if limit := _ENTRIES_LIMIT.search(text):
            return TooLarge(f"It refused a page as too long ({said}).", int(limit[1]))
        for pattern, kind in (
            (_TOO_LARGE, TooLarge),
            (_TOO_MUCH, TooMuch),
            (_TOO_MANY_SERIES, TooManySeries),
        ):
            if pattern.search(text):
                return kind(f"It refused a query as too large ({said}).")
        if code == 504:
            return TooSlow(f"A query took it too long ({said}).")
        if code not in (429, 499) and code < 500:
            return BadQuery(f"It refused a query ({said}). Check `selector` and `match`.")
        return Transient(f"It failed ({said}). Run again when it is healthy.", response)
