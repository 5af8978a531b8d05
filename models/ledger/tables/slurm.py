"""Slurm's news that can be judged only beside other input. queries/staging/slurm does that."""

from gpuledger.models.ledger.tables.common import ATTEMPTS
from gpuledger.models.ledger.tables.table import FLAG, INTEGER, TEXT, TEXTS, TIME, Expiry, Table

# Attempts that are not over, or that came without JobID or without a sure Submit.
PROVISIONAL_ATTEMPTS = Table(
    "slurm_provisional_attempts",
    # The other reading of a local Submit that the clocks passed twice.
    {**ATTEMPTS.fields, "later_submitted_at": TIME},
    key=("job_id", "submitted_at", "started_at"),
    newest_first=ATTEMPTS.newest_first,
    unchecked_times=("later_submitted_at",),
    expiry=ATTEMPTS.expiry,
)

# The node rows of the event table, under Slurm's own key: forms differ in state and reason.
NODE_EVENTS = Table(
    "slurm_node_events",
    {
        "host": TEXT,
        "started_at": TIME,
        "ended_at": TIME,
        "seen_open_at": TIME,
        "state": TEXT,
        "is_planned": FLAG,
        "has_drain_flag": FLAG,  # null without StateRaw
        "reason": TEXT,
        "is_off": FLAG,  # powered down, or on its way down or up; null in rows of older releases
    },
    key=("host", "started_at"),
    newest_first=(
        *("ended_at desc", "has_drain_flag is null", "is_off is null"),
        *("seen_open_at desc", "length(reason) desc"),
    ),
    expiry=Expiry("coalesce(ended_at, seen_open_at, started_at)", "host"),
)

# The cluster rows of the event table: who was a member, and for how long.
ROSTERS = Table(
    "slurm_rosters",
    {
        "started_at": TIME,
        "listed_at": TIME,  # its end, or when it was last seen open
        "is_closed": FLAG,
        "covered_from": TIME,  # the start of the query that returned it
        "hosts": TEXTS,
        "gpus": INTEGER,
    },
    key=("started_at",),
    newest_first=("is_closed desc", "listed_at desc", "covered_from desc"),
    unchecked_times=("covered_from",),
)

NODE_SIZES = Table(
    "slurm_node_sizes",
    {"host": TEXT, "gpus": INTEGER, "model": TEXT, "observed_at": TIME},
    key=("host", "gpus", "model"),
    newest_first=("observed_at desc",),
)

# One row for each time that a host was first seen in a pool.
POOLS = Table(
    "slurm_pools",
    {"host": TEXT, "pool": TEXT, "observed_at": TIME},
    key=("host", "observed_at"),
)

# One row for each host of each topology. A null domain is no block.
BLOCKS = Table(
    "slurm_blocks",
    {"host": TEXT, "domain": TEXT, "observed_at": TIME},
    key=("host", "observed_at"),
)

# The cloud instance behind a node, at each BootTime that a listing gave for it.
INSTANCES = Table(
    "slurm_instances",
    {"host": TEXT, "instance_id": TEXT, "booted_at": TIME},
    key=("host", "instance_id", "booted_at"),
)

# What the controller logged about a node, or a listing showed.
NODE_REPORTS = Table(
    "slurm_node_reports",
    {
        "host": TEXT,
        "occurred_at": TIME,
        # drain, drained, down or up; reason (one was set), explained (a drain's reason, logged after it),
        # reboot or power_down (requested), replaced (as sick), registered (after down) or responding
        "action": TEXT,
        "is_logged": FLAG,
        "reason": TEXT,
        "message": TEXT,
    },
    key=("host", "occurred_at", "action", "is_logged"),
    newest_first=("length(reason) desc",),
    expiry=Expiry("occurred_at", "host"),
)

TABLES = (PROVISIONAL_ATTEMPTS, NODE_EVENTS, ROSTERS, NODE_SIZES, POOLS, BLOCKS, INSTANCES, NODE_REPORTS)
