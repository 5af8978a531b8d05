"""Asks the probe process for readings, and turns its silence or death into a finding."""

import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO

import msgspec

from gpuledger.ingest.node.messages import Reading, Xid

_DECODER: msgspec.json.Decoder[Reading | Xid] = msgspec.json.Decoder(Reading | Xid)


class Poller:
    def __init__(self, deadline_seconds: float, on_xid: Callable[[Xid], None]) -> None:
        self._deadline_seconds = deadline_seconds
        self._on_xid = on_xid
        self._probe: subprocess.Popen[bytes] | None = None
        self._is_killed = False
        self._readings: SimpleQueue[Reading] = SimpleQueue()

    def poll(self) -> Reading:
        if self._probe and self._probe.poll() is not None:
            self._probe = None
        if self._probe and self._is_killed:
            # It is stuck in the kernel, beyond signals. Each new one would only join it.
            return Reading("hung")
        probe = self._probe or self._start()
        assert probe.stdin
        with suppress(BrokenPipeError):
            probe.stdin.write(b"\n")
        try:
            reading = self._readings.get(timeout=self._deadline_seconds)
        except Empty:
            reading = Reading("hung")
        if reading.problem:
            # Only a new process loads a repaired driver's library.
            self.close()
        return reading

    def close(self) -> None:
        if self._probe:
            self._probe.kill()
            self._is_killed = True
            with suppress(subprocess.TimeoutExpired):
                self._probe.wait(1)

    def _start(self) -> subprocess.Popen[bytes]:
        # -P keeps the working folder off the path, and a session of its own keeps Ctrl-C from it.
        self._probe = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.probe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._is_killed, self._readings = False, SimpleQueue()
        threading.Thread(target=self._listen, args=(self._probe.stdout, self._readings), daemon=True).start()
        return self._probe

    def _listen(self, output: IO[bytes], readings: SimpleQueue[Reading]) -> None:
        with output:
            for line in output:
                # The driver's library may print too.
                with suppress(msgspec.DecodeError):
                    message = _DECODER.decode(line)
                    if isinstance(message, Xid):
                        self._on_xid(message)
                    else:
                        readings.put(message)
        readings.put(Reading("crashed"))
