"""Telling a sound ledger file from a damaged one."""

import re
from pathlib import Path

import duckdb

from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.storage import attach, connect

# DuckDB has no class of error for damage: it comes as an I/O error, or as the base class.
_DAMAGE = re.compile(
    r"Corrupt database file|not a valid DuckDB database|Could not read enough bytes|replaying WAL"
    r"|Serialization Error"
)
_NEWER = re.compile(r"database file with (?:storage )?version number|newer version of DuckDB")


def is_damage(error: BaseException) -> bool:
    return bool(_DAMAGE.search(str(error))) and not _NEWER.search(str(error))


def refuse_newer_file(error: BaseException, path: Path) -> None:
    if _NEWER.search(str(error)):
        raise Refusal(f"{path} was written with another version of DuckDB. Upgrade gpuledger.") from error


def damage_in(path: Path) -> str | None:
    """Reads every value, which makes DuckDB check each block against its checksum."""
    try:
        with connect() as connection:
            attach(connection, path, "checked", read_only=True)
            listed = "select schema_name, table_name from duckdb_tables() where database_name = 'checked'"
            for names in connection.sql(listed).fetchall():
                table = ".".join('"' + name.replace('"', '""') + '"' for name in names)
                connection.sql(f"select bit_xor(hash(columns(*))) from checked.{table}").fetchall()
    except duckdb.Error as error:
        refuse_newer_file(error, path)
        if not is_damage(error):
            raise
        return str(error)
    return None
