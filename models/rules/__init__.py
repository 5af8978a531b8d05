"""Rules as data: Xids and other events, metrics, job states and errors, node reasons and conditions."""

import csv
import io
import pkgutil
from functools import cache

# One timeout or slow reading may be noise. This many in a row are not.
CONFIRMATIONS = 3


@cache
def rule_rows(name: str) -> tuple[dict[str, str], ...]:
    """The rows of one of the CSV files in this folder."""
    # In the node package, the folder is inside a zip.
    content = pkgutil.get_data(__name__, f"{name}.csv") or b""
    return tuple(csv.DictReader(io.StringIO(content.decode(), newline="")))
