"""How a landed table is declared."""

from collections.abc import Mapping
from dataclasses import dataclass

TEXT = "VARCHAR"
TEXTS = "VARCHAR[]"
TIME = "TIMESTAMPTZ"
INTEGER = "BIGINT"
NUMBER = "DOUBLE"
FLAG = "BOOLEAN"

# The landing fills in `cluster` and `source` where a parser leaves them out.
PROVENANCE = {"source": TEXT, "line": INTEGER}
# Stands in `cluster` when neither the input nor the user named one; derivation works it out.
UNNAMED_CLUSTER = ""


@dataclass(frozen=True)
class Expiry:
    """When a row of one landed table may go. A row with no moment stays."""

    # The last moment that it speaks of. An open record stays because the views show it as open:
    # by itself, it may be the stale twin of a closed one.
    moment: str
    host: str = "null"
    # The names of the job or pod that it is about.
    names: tuple[str, ...] = ()
    # A row that sets a lasting state stays until a later expired one replaces it. This is what they
    # have in common, and null for other rows.
    state: str = "null"


# The last moment of a row that has a start and perhaps an end.
SPAN_END = "coalesce(ended_at, started_at)"


@dataclass(frozen=True)
class Table:
    """Facts of one kind.

    Of the rows that share a cluster and `key`, one is landed: the first by `newest_first` (SQL sort
    terms), then the fullest, then the greatest. That choice does not depend on the order of arrival, so
    repeated, overlapping and reordered input all give the same table.

    A column named `host` or `hosts` holds names as the source spelt them; derivation resolves them.
    """

    name: str
    fields: Mapping[str, str]
    key: tuple[str, ...]
    newest_first: tuple[str, ...] = ()
    # Times that may be booked ahead, or that no record gave. An impossible time elsewhere rejects its row.
    unchecked_times: tuple[str, ...] = ()
    # None keeps its rows, as for what describes the fleet and for the audit trail.
    expiry: Expiry | None = None

    @property
    def columns(self) -> dict[str, str]:
        return {"cluster": TEXT, **self.fields, **PROVENANCE}

    @property
    def definition(self) -> str:
        """As stored: the columns, then the load that gave the row."""
        stored = {**self.columns, "load_id": INTEGER}
        return ", ".join(f'"{name}" {sql_type}' for name, sql_type in stored.items())
