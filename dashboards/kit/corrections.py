"""What people and `apply` changed, as `gpuledger audit` lists it."""

from collections.abc import Callable

from gpuledger.dashboards.kit.parts import as_rows
from gpuledger.dashboards.kit.table import Column, Table
from gpuledger.dashboards.kit.view import View
from gpuledger.queries.audit import audit_entries
from gpuledger.queries.browse import MOST_ROWS
from gpuledger.queries.exclusions.audit import Change


def changes_table(view: View, cluster: str | None, is_wanted: Callable[[Change], bool]) -> Table:
    # The trail is a file beside the snapshot, so the answer is not kept.
    entries = [
        each
        for each in audit_entries(view.snapshot.ledger)
        if (cluster is None or each.cluster in ("", cluster)) and is_wanted(each)
    ]
    columns: list[Column | str] = [
        Column("at", "Time"),
        Column("user", "By"),
        "change",
        Column("host", "Hosts"),
        Column("reason", "What and why"),
        Column("id", "Id"),
    ]
    empty = "None is on record. `gpuledger record` and `gpuledger override` make corrections."
    return Table("changes", as_rows(entries[:MOST_ROWS]), columns, empty, 15)
