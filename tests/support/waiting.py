"""For tests that start a process and wait for it."""

import socket
import time
from contextlib import ExitStack, suppress


def wait_for(probe, what="the condition", seconds=180):
    """The first true result of `probe`. A server that is not up yet gives an OSError."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := probe():
                return result
        time.sleep(0.2)
    raise AssertionError(f"gave up waiting for {what}")


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def free_port():
    return free_ports(1)[0]
