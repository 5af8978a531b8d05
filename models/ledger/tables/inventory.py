"""What inventories say, cell by cell, so that a file of racks does not erase a file of GPU counts."""

from gpuledger.models.ledger.tables.table import FLAG, TEXT, TIME, Table

INVENTORY_CELLS = Table(
    "inventory_cells",
    {
        "host": TEXT,
        "field": TEXT,  # a column of host_facts
        "value": TEXT,  # null for an empty cell, which withdraws an earlier value
        "observed_at": TIME,
        "listed_as": TEXT,  # the host's short name before aliases apply, in lower case
        "valid_from": TIME,  # null: from when it was observed
        "is_unfinished": FLAG,  # the file ends in this cell, with no line end
    },
    key=("host", "field", "observed_at", "valid_from"),
    unchecked_times=("observed_at",),
)

TABLES = (INVENTORY_CELLS,)
