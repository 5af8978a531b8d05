"""Polars frames in the shape of a landed table."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from gpuledger.models.tables.table import FLAG, INTEGER, NUMBER, TEXT, TEXTS, TIME, Table

UTC_TIME = pl.Datetime("us", "UTC")
POLARS_TYPES: dict[str, pl.DataType] = {
    TEXT: pl.String(),
    TEXTS: pl.List(pl.String),
    TIME: UTC_TIME,
    INTEGER: pl.Int64(),
    NUMBER: pl.Float64(),
    FLAG: pl.Boolean(),
}
Rows = pl.DataFrame | Sequence[Mapping[str, Any]]


def conform(table: Table, rows: Rows) -> pl.DataFrame:
    """All of the table's columns, typed and in order; those left out are null."""
    types = {name: POLARS_TYPES[sql_type] for name, sql_type in table.columns.items()}
    given = set(rows.columns) if isinstance(rows, pl.DataFrame) else {name for row in rows for name in row}
    if unknown := given - types.keys():
        raise KeyError(f"{table.name} has no column {sorted(unknown)}")
    if not isinstance(rows, pl.DataFrame):
        return pl.DataFrame(rows, schema=types)
    absent = (pl.lit(None, dtype).alias(name) for name, dtype in types.items() if name not in given)
    return rows.with_columns(absent).select(pl.col(name).cast(dtype) for name, dtype in types.items())
