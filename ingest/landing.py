"""Where a parser puts what it found."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, tzinfo
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.ingest.impossible_times import without_impossible_times
from gpuledger.ingest.options import ReadOptions
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.frames import Rows, conform, execute_on
from gpuledger.models.ledger.tables.bookkeeping import READINGS, REJECTS
from gpuledger.models.ledger.tables.table import UNNAMED_CLUSTER, Table
from gpuledger.models.text.times import zone_named

AUTO = "auto"
REJECTS_KEPT_PER_SOURCE = 10_000
REJECTED_TEXT_KEPT = 2_000
# Below this, rows wait in memory: a statement for each of many small files would dominate the time.
BUFFERED_ROWS = 50_000


class Landing:
    """Collects one source's rows. They reach the ledger only if the whole source is read."""

    def __init__(self, batch: "Batch", kind: str, source: str, options: ReadOptions) -> None:
        self.kind = kind
        self.source = source
        self.options = options
        self.records_read = 0
        self.rows_kept = 0
        self.records_rejected = 0
        self.notices: list[str] = []
        self.rejects: list[dict[str, Any]] = []
        self.cursors: dict[str, str] = {}
        self._batch = batch
        self._clusters_named: set[str] = set()

    def add(self, table: Table, rows: Rows, *, counted: bool = True) -> None:
        """Rows about the reading itself, such as coverage, are not `counted` as kept."""
        if len(rows) == 0:
            return
        frame = without_impossible_times(table, conform(table, rows), self)
        cluster = pl.col("cluster").fill_null(UNNAMED_CLUSTER)
        if self.options.cluster:
            self._refuse_merging_clusters(frame)
            cluster = pl.lit(self.options.cluster)
        self._batch.hold(table, frame.with_columns(pl.col("source").fill_null(self.source), cluster=cluster))
        self.rows_kept += len(frame) if counted else 0

    def reject(self, line: int | None, reason: str, text: str) -> None:
        self.records_rejected += 1
        if len(self.rejects) < REJECTS_KEPT_PER_SOURCE:
            self.rejects.append(
                {"kind": self.kind, "line": line, "reason": reason, "text": text[:REJECTED_TEXT_KEPT]}
            )

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def zone(self) -> tzinfo:
        """The zone of times that carry none. Ask only on meeting such a time."""
        if self.options.timezone:
            return zone_named(self.options.timezone)
        from tzlocal import get_localzone

        zone = get_localzone()
        self.notice(f"Times without a zone were read as {zone}, this machine's. Pass --tz if that is wrong.")
        return zone

    def cursor(self, name: str) -> str | None:
        """Where an earlier run stopped. It was committed together with that run's rows."""
        return self.cursors.get(name) or schema.read_meta(self._batch.connection, self._cursor_key(name))

    def set_cursor(self, name: str, value: str) -> None:
        self.cursors[name] = value

    def landed_before(self, table: Table, condition: str, parameters: list[Any]) -> pl.DataFrame:
        """Rows that earlier runs of this source landed, for a collector that extends them."""
        named = self.options.cluster
        query = f"""
            select * replace (nullif(cluster, ?) as cluster) from landed.{table.name}
            where source = ? and cluster = coalesce(?, cluster) and {condition}"""
        values = [named or UNNAMED_CLUSTER, self.source, named, *parameters]
        rows: pl.DataFrame = self._batch.connection.sql(query, params=values).pl()
        return rows

    def stored_cursors(self) -> dict[str, str]:
        return {self._cursor_key(name): value for name, value in self.cursors.items()}

    def _cursor_key(self, name: str) -> str:
        return f"cursor/{self.kind}/{self.options.cluster or ''}/{name}"

    def _refuse_merging_clusters(self, frame: pl.DataFrame) -> None:
        self._clusters_named.update(frame["cluster"].drop_nulls().unique())
        if len(self._clusters_named) > 1:
            names = ", ".join(sorted(self._clusters_named))
            raise Refusal(f"It holds several clusters ({names}), which --cluster would merge. Leave it out.")


class Batch:
    """The sources of one command. DuckDB has no savepoints, so rows wait in temporary tables."""

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self.connection = connection
        self.landings: list[Landing] = []
        self._serial = 0
        self._tables: dict[str, Table] = {}
        self._buffers: dict[str, list[pl.DataFrame]] = {}
        self._buffered_rows = 0
        self._abandoned: list[int] = []

    @contextmanager
    def source(self, kind: str, source: str, options: ReadOptions) -> Iterator[Landing]:
        """An error inside discards this source's rows and cursors, and no others."""
        self._serial += 1
        landing = Landing(self, kind, source, options)
        try:
            yield landing
        except BaseException:
            self._abandoned.append(self._serial)
            raise
        for name, value in landing.stored_cursors().items():
            schema.write_meta(self.connection, name, value)
        landing.add(REJECTS, landing.rejects, counted=False)
        self._record(landing, error=None)
        self.landings.append(landing)

    def record_failure(self, kind: str, source: str, options: ReadOptions, error: str) -> None:
        """Remember, for `doctor`, that a source could not be read."""
        self._serial += 1
        self._record(Landing(self, kind, source, options), error)

    def forget_old_failures(self) -> None:
        """After trying every source: a failure that was not recorded again is of one no longer configured."""
        self.connection.execute(
            "delete from landed.readings where (error is not null or kind = 'files') and kind != ?", [AUTO]
        )

    def forget_refusals(self, files: list[str]) -> None:
        self.connection.execute("delete from landed.readings where kind = ? and source in ?", [AUTO, files])

    def forget_settled_refusals(self) -> None:
        """After merging: a file that `ingest auto` refused is settled once it is read, or gone."""
        refusals = """
            select source, read_at < max(read_at) over (partition by source) from landed.readings
            qualify kind = ?"""
        rows = self.connection.execute(refusals, [AUTO]).fetchall()
        if settled := [file for file, is_read in rows if is_read or not os.path.lexists(file)]:
            self.forget_refusals(settled)

    def hold(self, table: Table, frame: pl.DataFrame) -> None:
        if table.name not in self._tables:
            self._tables[table.name] = table
            self.connection.execute(
                f"create temp table incoming_{table.name} ({table.definition}, arrival int)"
            )
        self._buffers.setdefault(table.name, []).append(
            frame.with_columns(arrival=pl.lit(self._serial, pl.Int32))
        )
        self._buffered_rows += len(frame)
        if self._buffered_rows > BUFFERED_ROWS:
            self._flush()

    def merge(self) -> None:
        """Move what waits into the landed tables. `news_TABLE` keeps the old and new rows of its keys."""
        self._flush()
        for table in self._tables.values():
            if self._abandoned:
                self.connection.execute(
                    f"delete from incoming_{table.name} where arrival in ?", [self._abandoned]
                )
            _merge(self.connection, table)
        self._tables.clear()

    def _flush(self) -> None:
        for name, frames in self._buffers.items():
            execute_on(self.connection, f"insert into incoming_{name} from frame", pl.concat(frames))
        self._buffers.clear()
        self._buffered_rows = 0

    def _record(self, landing: Landing, error: str | None) -> None:
        reading = {
            "kind": landing.kind,
            "read_at": datetime.now(UTC),
            "records_read": landing.records_read,
            "rows_kept": landing.rows_kept,
            "records_rejected": landing.records_rejected,
            "notices": "\n".join(landing.notices) or None,
            "error": error,
        }
        landing.add(READINGS, [reading], counted=False)


def _merge(connection: DuckDBPyConnection, table: Table) -> None:
    """Take out the landed rows that have news, and put back the best row of each key."""
    incoming, landed = f"incoming_{table.name}", f"landed.{table.name}"
    key = [f'"{name}"' for name in ("cluster", *table.key)]
    others = [f'"{name}"' for name in table.columns if f'"{name}"' not in key]
    same_key = " and ".join(f"old.{name} is not distinct from new.{name}" for name in key)
    has_news = f"{landed} as old where exists (from {incoming} as new where {same_key})"
    emptiness = " + ".join(f"({name} is null)::int" for name in others)
    best_first = ", ".join([*table.newest_first, emptiness, "source", "line", *others])
    connection.execute(f"insert into {incoming} by name from {has_news}")
    connection.execute(f"delete from {has_news}")
    connection.execute(
        f"""
        insert into {landed} by name
        with contested as (select {", ".join(key)} from {incoming} group by all having count(*) > 1)
        select * exclude (arrival) from {incoming} as new anti join contested as old on {same_key}
        union all
        (select * exclude (arrival) from {incoming} as new semi join contested as old on {same_key}
         qualify row_number() over (partition by {", ".join(key)} order by {best_first}) = 1)
        """
    )
    connection.execute(f"drop table if exists news_{table.name}")
    connection.execute(f"alter table {incoming} rename to news_{table.name}")
