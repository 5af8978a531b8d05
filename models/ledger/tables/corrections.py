"""What people corrected by hand. These rows are never replaced, forgotten or pruned."""

from gpuledger.models.ledger.tables.table import FLAG, TEXT, TIME, Table

# The audit trail: one row for each correction.
CORRECTIONS = Table(
    "corrections",
    {
        "correction_id": TEXT,
        "corrected_at": TIME,
        "author": TEXT,
        "action": TEXT,  # forget, replace, maintenance, outage, void, repair or undo
        "host_list": TEXT,  # such as gpu[01-04]
        "summary": TEXT,  # what changed, as a sentence
        "note": TEXT,  # why
    },
    key=("correction_id",),
)

# What `record` said, host by host.
STATEMENTS = Table(
    "statements",
    {
        "correction_id": TEXT,
        "host": TEXT,
        "is_name_unique": FLAG,  # no other cluster had such a host, so it may follow the host to another
        "action": TEXT,  # maintenance, outage, void or repair
        "started_at": TIME,
        "ended_at": TIME,  # a repair's is its start
        "cause": TEXT,
        "step": TEXT,
        "note": TEXT,
        "stated_at": TIME,
        "withdrawn_at": TIME,
    },
    key=("correction_id", "host"),
    newest_first=("withdrawn_at is null",),
    unchecked_times=("started_at", "ended_at"),
)

TABLES = (CORRECTIONS, STATEMENTS)
