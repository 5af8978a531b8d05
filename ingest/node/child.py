"""A process for calls that can block for good on a sick GPU. It speaks in lines of JSON."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
# The driver's libraries print too, and not always whole lines.
_MARK = "\x1egpuledger "
_output_lock = threading.Lock()


class Child:
    """Runs a module's `main`. Another thread hands `hear` each message, and None after the last."""

    def __init__(
        self, module: str, hear: Callable[[Message | None], None], env: Mapping[str, str] | None = None
    ) -> None:
        self.last_words = ""
        # Our own path finds the code inside the node package too, and leaves out the working folder.
        start = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import main; main()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            # Keeps Ctrl-C from it.
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(hear,), daemon=True).start()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def tell(self, message: Any) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def kill(self, patience_seconds: float) -> None:
        """One that is stuck in the kernel is beyond signals, and is left behind."""
        assert self._process.stdin
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_seconds)

    def _listen(self, hear: Callable[[Message | None], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                noise, mark, text = line.decode(errors="replace").partition(_MARK)
                self.last_words = noise.strip() or self.last_words
                if mark:
                    with suppress(json.JSONDecodeError):
                        hear(json.loads(text))
        hear(None)


def send(message: Message) -> None:
    """From the child to its parent."""
    with _output_lock:
        sys.stdout.buffer.write(f"{_MARK}{json.dumps(message)}\n".encode())
        sys.stdout.buffer.flush()
