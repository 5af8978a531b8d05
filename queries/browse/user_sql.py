"""Running a user's own query."""

from typing import Any

import duckdb

from gpuledger.models.errors import Refusal
from gpuledger.queries.ledger import Ledger


def run_query(ledger: Ledger, query: str) -> tuple[list[str], list[dict[str, Any]]]:
    """The column names and the rows. The connection itself forbids writing and other files."""
    try:
        with ledger.cursor() as cursor:
            kinds = [statement.type for statement in cursor.extract_statements(query)]
            if kinds not in ([duckdb.StatementType.SELECT], [duckdb.StatementType.EXPLAIN]):
                raise Refusal(
                    "sql only reads. Give it exactly one SELECT; `show tables` lists what there is."
                )
            relation = cursor.sql(query)
            columns = _distinct(relation.columns)
            return columns, [dict(zip(columns, row, strict=True)) for row in relation.fetchall()]
    except duckdb.Error as error:
        raise Refusal(f"{error}\nCorrect the query; docs/views.md lists the views.") from None


def _distinct(names: list[str]) -> list[str]:
    """The column names, made unique so that each can be a key of a row."""
    columns: list[str] = []
    for name in names:
        candidates = (name if copy == 0 else f"{name}_{copy}" for copy in range(len(names) + 1))
        columns.append(next(candidate for candidate in candidates if candidate not in columns))
    return columns
