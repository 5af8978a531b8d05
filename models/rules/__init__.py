"""Rules as data: Xids and other events, metrics, job states and errors, node reasons and conditions."""

import csv
from functools import cache
from pathlib import Path


@cache
def rule_rows(name: str) -> tuple[dict[str, str], ...]:
    """The rows of one of the CSV files in this folder."""
    with (Path(__file__).parent / f"{name}.csv").open(encoding="utf-8", newline="") as stream:
        return tuple(csv.DictReader(stream))
