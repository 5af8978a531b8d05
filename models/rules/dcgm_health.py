"""What each code of DCGM's health check means. The first row of dcgm_health.csv that fits decides.

kind, code, severity   the event; none if it is no fault
lasts_seconds          it is no fault until it has lasted this long
expected_on            on other GPU models it is a fault only if the same watch once passed

dcgmi prints only messages. dcgm_messages.csv gives their codes, or `set_up` for those that blame no host.
"""

import re
from dataclasses import dataclass
from functools import cache

import polars as pl

from gpuledger.models.rules import rule_rows
from gpuledger.models.rules.catalog import Catalog
from gpuledger.models.settings import Settings

# The status is 0 for a pass and 20 for a failure.
WARN = 10
_COLUMNS = {
    "is_known": pl.Boolean,
    "kind": pl.String,
    "code": pl.Int64,
    "severity": pl.String,
    "lasts_seconds": pl.Int64,
    "expected_on": pl.String,
    "is_fatal": pl.Boolean,
}


@dataclass(frozen=True)
class MessageRule:
    # The role of its event; `set_up`, or `info` if it is no fault.
    role: str
    kind: str = ""
    severity: str | None = None
    must_last: bool = False

    @property
    def needs_part(self) -> bool:
        return self.kind in ("row_remap_failure", "gpu_memory_worn_out")


def rules_of_message(text: str, status: str = "fail") -> list[MessageRule]:
    """A rule for each known message in the text. Spaces do not count, since dcgmi wraps within words."""
    squeezed = "".join(text.split())
    return [rule for pattern, rule in _message_rules(status) if pattern.search(squeezed)]


@cache
def _message_rules(status: str) -> list[tuple[re.Pattern[str], MessageRule]]:
    catalog, rules = Catalog(Settings()), []
    for message in rule_rows("dcgm_messages"):
        rule = MessageRule("set_up")
        if row := next(
            (row for row in _rows_for("", message["name"]) if row["status"] in ("", status)), None
        ):
            kind, severity = row["kind"], row["severity"] or None
            role = catalog.event(kind, int(row["code"]) if row["code"] else None, severity).role
            rule = MessageRule(role, kind, severity, bool(row["lasts_seconds"]))
        rules.append((re.compile(message["pattern"].replace(" ", ""), re.IGNORECASE), rule))
    return rules


def is_known_health(watch: str, code: str) -> bool:
    return bool(_rows_for(watch, code))


def health_rules(catalog: Catalog, subjects: pl.DataFrame) -> pl.DataFrame:
    """Adds _COLUMNS to rows of a watch, a code and a status."""
    rows = [_judged(catalog, *subject) for subject in subjects.rows()]
    return subjects.hstack(pl.DataFrame(rows, _COLUMNS, orient="row"))


def _judged(catalog: Catalog, watch: str, code: str, value: float) -> tuple[object, ...]:
    status = "fail" if value > WARN else "warn"
    row = next((row for row in _rows_for(watch, code) if row["status"] in ("", status)), None)
    if row is None:
        return False, "gpu_health", None, None, 0, None, False
    event = row["kind"], int(row["code"]) if row["code"] else None, row["severity"] or None
    is_fatal = catalog.event(*event).role == "fatal"
    return (
        True,
        event[0] or None,
        *event[1:],
        int(row["lasts_seconds"] or 0),
        row["expected_on"] or None,
        is_fatal,
    )


@cache
def _rows_for(watch: str, code: str) -> list[dict[str, str]]:
    """An exporter that is older than its DCGM gives a code's number."""
    name = code.removeprefix("DCGM_FR_")
    return [
        row
        for row in rule_rows("dcgm_health")
        if name in (*row["names"].split(), f"UNKNOWN({row['number']})") and row["watch"] in ("", watch)
    ]
