"""Loads: each is one source read with one set of options. Every landed row belongs to one."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.models.ledger.frames import POLARS_TYPES, execute_on
from gpuledger.models.ledger.tables.table import INTEGER, TEXT, TEXTS, TIME

# The source of what people enter. It cannot be forgotten.
COMMAND_LINE = "command line"
COLUMNS = {
    "load_id": INTEGER,
    "kind": TEXT,
    "source": TEXT,
    "cluster": TEXT,
    "options": TEXT,
    "loaded_at": TIME,
    "modified_at": TIME,
    "size": INTEGER,
    "start_hash": TEXT,
    "content_hash": TEXT,
    "continues": INTEGER,
    "position": TEXT,
    "cursors": TEXTS,
    "forgotten_at": TIME,
}


@dataclass
class Load:
    """A row of `landed.loads`. A file that grows, or a server that is asked again, stays one load."""

    load_id: int
    kind: str | None
    source: str
    # As the user named it.
    cluster: str | None
    # The other options, as JSON. Format 1 kept only those of kernel logs.
    options: str | None
    # Of the latest reading, as are the file's date and fingerprint.
    loaded_at: datetime | None
    modified_at: datetime | None = None
    size: int | None = None
    start_hash: str | None = None
    content_hash: str | None = None
    # The load that gave the start of this log, under another name.
    continues: int | None = None
    # Where the parser of a log stopped, as JSON.
    position: str | None = None
    # A collector's keys in `meta`.
    cursors: list[str] = field(default_factory=list)
    # It then has no rows, and only keeps `sync` from reading the file again.
    forgotten_at: datetime | None = None

    @property
    def given_options(self) -> dict[str, Any]:
        """The options that the user gave."""
        return {name: value for name, value in self._options.items() if name != "machine_zone"}

    @property
    def machine_zone(self) -> str | None:
        """The zone that stood in for --tz, if any time needed one."""
        return self._options.get("machine_zone")

    def set_option(self, name: str, value: object) -> None:
        self.options = _as_json(self._options | {name: value})

    @property
    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = json.loads(self.options or "{}")
        return options


def _as_json(options: dict[str, Any]) -> str:
    return json.dumps(options, sort_keys=True, ensure_ascii=False)


def new_load(kind: str, source: str, cluster: str | None, given: dict[str, Any], content: str = "") -> Load:
    """Its id follows from what it is, so that parsers need no ledger to number it."""
    options = _as_json(given)
    digest = sha256(json.dumps([kind, source, cluster, options, content]).encode()).hexdigest()
    return Load(int(digest[:15], 16), kind, source, cluster, options, None)


def read_loads(connection: DuckDBPyConnection, condition: str, *parameters: object) -> list[Load]:
    """Oldest first."""
    query = f"from landed.loads where {condition} order by loaded_at nulls first, load_id"
    return [Load(**row) for row in connection.sql(query, params=parameters or None).pl().to_dicts()]


def heirs_of(connection: DuckDBPyConnection, loads: Sequence[Load]) -> list[tuple[int, Load]]:
    """The id of each of these loads that another, outside them, continues; and that other."""
    parents = {load.load_id: load.continues for load in loads}
    heirs = []
    for heir in read_loads(connection, "continues in (select unnest(?))", list(parents)):
        ancestor = None if heir.load_id in parents else heir.continues
        while ancestor is not None and ancestor in parents:
            heirs.append((ancestor, heir))
            ancestor = parents[ancestor]
    return heirs


def write_loads(connection: DuckDBPyConnection, loads: Sequence[Load]) -> None:
    """Add them, in place of those with their ids."""
    if not loads:
        return
    types = {name: POLARS_TYPES[sql_type] for name, sql_type in COLUMNS.items()}
    frame = pl.DataFrame([asdict(load) for load in loads], types).unique("load_id", keep="last")
    execute_on(connection, "delete from landed.loads where load_id in (select load_id from frame)", frame)
    execute_on(connection, "insert into landed.loads from frame", frame)
