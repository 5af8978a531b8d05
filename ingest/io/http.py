"""What the clients of query servers share: the kinds of failure, retries, and a bounded reply."""

import re
import time

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from gpuledger.models.errors import Refusal
from gpuledger.models.limits import MAX_REPLY_BYTES

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60
_READ_BYTES = 1024**2


class TooMuch(Refusal):
    """A shorter span may succeed."""


class TooSlow(TooMuch):
    """The same, but each further try costs a whole timeout."""


class TooLarge(TooMuch):
    """Asking for fewer records may succeed too."""

    def __init__(self, message: str, most_records: int | None = None) -> None:
        super().__init__(message)
        self.most_records = most_records


class BadQuery(Refusal):
    """The server is well, and will not run this."""


class Transient(Refusal):
    """Worth another try, after any pause that the server's reply asks for."""

    def __init__(self, message: str, response: requests.Response | None = None) -> None:
        super().__init__(message)
        asked = "" if response is None else response.headers.get("Retry-After", "")
        self.pause_seconds = int(asked) if re.fullmatch(r"[0-9]{1,9}", asked) else 0


def retrying(retries: int) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(Transient),
        stop=stop_after_attempt(retries + 1),
        wait=_pause_seconds,
        reraise=True,
    )


def body_of(response: requests.Response, timeout_seconds: float) -> bytearray:
    """The whole of a streamed reply. Raises TimeoutError for one that trickles past the deadline."""
    body, deadline = bytearray(), time.monotonic() + timeout_seconds
    while piece := response.raw.read1(_READ_BYTES, decode_content=True):
        body += piece
        if len(body) > MAX_REPLY_BYTES:
            raise TooLarge(f"Its reply is over {MAX_REPLY_BYTES // 1024**2:,} MiB.")
        if time.monotonic() > deadline:
            raise TimeoutError
    return body


def _pause_seconds(state: RetryCallState) -> float:
    """Doubling, or as long as the server asked for."""
    asked = getattr(state.outcome and state.outcome.exception(), "pause_seconds", 0)
    return min(wait_exponential(FIRST_PAUSE_SECONDS, min=asked)(state), LONGEST_PAUSE_SECONDS)
