"""Read-only access to the published snapshot."""

import re
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import duckdb
import polars as pl

from gpuledger.models import schema
from gpuledger.models.errors import Refusal
from gpuledger.models.storage import LedgerFolder, connect, sql_text


class NoLedger(Refusal):
    """Nothing has been published in this folder yet."""


class Ledger:
    """One snapshot. It never changes and never blocks a writer; open another to see newer data."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = LedgerFolder(Path(folder))
        self._connection = connect()
        self.snapshot = self._attach()
        self._connection.execute("set enable_external_access = false")
        self._connection.execute("set lock_configuration = true")
        with self.cursor() as cursor:
            schema.refuse_newer(int(schema.read_meta(cursor, "format_version") or 0))

    def _attach(self) -> Path:
        while snapshot := self.folder.current_snapshot():
            try:
                self._connection.execute(f"attach {sql_text(snapshot)} as ledger (read_only)")
                return snapshot
            except duckdb.Error as error:
                # Otherwise a writer has just retired it, and the link points to a newer one.
                if snapshot == self.folder.current_snapshot():
                    raise Refusal(
                        f"Cannot open {snapshot}: {error}. Run `gpuledger rebuild` to publish it anew."
                    ) from error
        raise NoLedger(
            f"There is no ledger in {self.folder.root}. Load data with `gpuledger ingest`, "
            "try `gpuledger demo`, or point --ledger at the right folder."
        )

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection for one thread."""
        cursor = self._connection.cursor()
        cursor.execute("use ledger")
        return cursor

    def frame(self, sql: str, **parameters: Any) -> pl.DataFrame:
        """Run a query. Values go in as `$name`; those that it does not mention are ignored."""
        used = {name: value for name, value in parameters.items() if re.search(rf"\${name}\b", sql)}
        with self.cursor() as cursor:
            frame: pl.DataFrame = cursor.sql(sql, params=used or None).pl()
        return frame

    def rows(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        return self.frame(sql, **parameters).to_dicts()

    def meta(self, name: str) -> str | None:
        with self.cursor() as cursor:
            return schema.read_meta(cursor, name)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
