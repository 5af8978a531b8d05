"""One GPU's Xids, as dcgm-exporter's gauge of the last code."""

from __future__ import annotations

from collections import Counter
from functools import cache

from gpuledger.models.rules import rule_rows


@cache
def _role(code: int) -> str | None:
    rows = (row for row in rule_rows("xids") if (row["kind"], row["code"]) == ("xid", str(code)))
    return next((row["role"] for row in rows if not row["severity"]), None)


def _is_consequence(code: int) -> bool:
    return _role(code) == "consequence"


class XidGauge:
    """A gauge holds one code, and a burst has several. So they wait in line, and each gets its turn."""

    def __init__(self) -> None:
        self.value = 0
        self.counts: Counter[int] = Counter()
        # Each code once, with the time it first came.
        self._waiting: dict[int, float] = {}

    def add(self, code: int, seen_at: float) -> None:
        self.counts[code] += 1
        if not _is_consequence(code):
            self._waiting = {each: at for each, at in self._waiting.items() if not _is_consequence(each)}
            self._waiting.setdefault(code, seen_at)
        elif not self.value and not self._waiting:
            self._waiting[code] = seen_at

    def advance(self) -> float | None:
        """Show the next code, fatal ones first. Returns when it came, or None if none waits."""
        if not self._waiting:
            return None
        code = min(self._waiting, key=lambda code: _role(code) != "fatal")
        if code == self.value:
            # Without a zero in between, the repeat would be invisible.
            self.value = 0
            return self._waiting[code]
        self.value = code
        return self._waiting.pop(code)
