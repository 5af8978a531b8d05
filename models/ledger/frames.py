"""Polars frames in the shape of a landed table, and their way into DuckDB."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
from duckdb import DuckDBPyConnection

from gpuledger.models.ledger.tables.table import FLAG, INTEGER, NUMBER, TEXT, TEXTS, TIME, Table

UTC_TIME = pl.Datetime("us", "UTC")
POLARS_TYPES: dict[str, pl.DataType] = {
    TEXT: pl.String(),
    TEXTS: pl.List(pl.String),
    TIME: UTC_TIME,
    INTEGER: pl.Int64(),
    NUMBER: pl.Float64(),
    FLAG: pl.Boolean(),
}
_NULL = pl.Series([None])
Rows = pl.DataFrame | Sequence[Mapping[str, Any]]


def nulls(name: str, dtype: pl.DataType | type[pl.DataType], length: int) -> pl.Series:
    return _NULL.cast(dtype).new_from_index(0, length).alias(name)


def has_values(column: pl.Series) -> bool:
    return column.null_count() < len(column)


def conform(table: Table, rows: Rows) -> pl.DataFrame:
    """All of the table's columns, typed and in order; those left out are null."""
    types = {name: POLARS_TYPES[sql_type] for name, sql_type in table.columns.items()}
    given = set(rows.columns) if isinstance(rows, pl.DataFrame) else {name for row in rows for name in row}
    if unknown := given - types.keys():
        raise KeyError(f"{table.name} has no column {sorted(unknown)}")
    if not isinstance(rows, pl.DataFrame):
        return pl.DataFrame(rows, schema=types)
    columns = {column.name: column for column in rows.get_columns()}
    return pl.DataFrame(
        [
            columns[name].cast(dtype) if name in given else nulls(name, dtype, len(rows))
            for name, dtype in types.items()
        ]
    )


def execute_on(connection: DuckDBPyConnection, statement: str, frame: pl.DataFrame) -> None:
    """Run a statement that reads the frame once, as `frame`."""
    rows = frame.to_arrow()
    # A transaction holds on to all that it registered. A stream that has been read holds nothing.
    stream = pa.RecordBatchReader.from_batches(rows.schema, (batch for batch in rows.to_batches()))
    connection.register("frame", stream)
    connection.execute(statement)
    connection.unregister("frame")
