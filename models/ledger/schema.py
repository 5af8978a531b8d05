"""The ledger's format: its version, and the steps from each older one."""

from duckdb import DuckDBPyConnection

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.tables import landed_tables

FORMAT_VERSION = 1
# MIGRATIONS[n] is the SQL that turns the landed tables of format n into those of format n + 1.
# A table that is new needs none.
MIGRATIONS: dict[int, str] = {}


def bring_up_to_date(connection: DuckDBPyConnection) -> None:
    """Create or migrate the landed tables, inside the caller's transaction."""
    connection.execute("create schema if not exists landed")
    connection.execute("create table if not exists landed.meta (name varchar, value varchar)")
    stored = read_meta(connection, "format_version")
    if stored is not None:
        refuse_newer(int(stored))
        for version in range(int(stored), FORMAT_VERSION):
            connection.execute(MIGRATIONS[version])
    for table in landed_tables():
        connection.execute(f"create table if not exists landed.{table.name} ({table.definition})")
    write_meta(connection, "format_version", str(FORMAT_VERSION))


def refuse_newer(version: int) -> None:
    if version > FORMAT_VERSION:
        raise Refusal(f"This ledger has format {version}; we read up to {FORMAT_VERSION}. Upgrade gpuledger.")


def read_meta(connection: DuckDBPyConnection, name: str) -> str | None:
    rows = connection.sql("select value from landed.meta where name = ?", params=[name]).fetchall()
    return str(rows[0][0]) if rows else None


def write_meta(connection: DuckDBPyConnection, name: str, value: str) -> None:
    connection.execute("delete from landed.meta where name = ?", [name])
    connection.execute("insert into landed.meta values (?, ?)", [name, value])
