"""Where a parser puts what it found."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, tzinfo
from hashlib import sha256
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.ingest.impossible_times import without_impossible_times
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.store.merge import merge, stage
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.frames import Rows, conform
from gpuledger.models.ledger.loads import Load, write_loads
from gpuledger.models.ledger.tables.bookkeeping import READINGS, REJECTS
from gpuledger.models.ledger.tables.table import UNNAMED_CLUSTER, Table
from gpuledger.models.text.times import zone_named

AUTO = "auto"
REJECTS_KEPT_PER_SOURCE = 10_000
REJECTED_TEXT_KEPT = 2_000
_FREE_TEXT = {"name", "reason", "message"}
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
        load_id = int(sha256(repr((kind, source, options.cluster)).encode()).hexdigest()[:15], 16)
        self.load = Load(load_id, kind, source, options.cluster, None, options.now)
        self._batch = batch
        self._clusters_named: set[str] = set()

    def add(self, table: Table, rows: Rows, *, counted: bool = True) -> None:
        """Rows about the reading itself, such as coverage, are not `counted` as kept."""
        if len(rows) == 0:
            return
        frame = without_impossible_times(table, conform(table, rows), self)
        if any(
            frame[name].str.contains("\ufffd", literal=True).any() for name in _FREE_TEXT & {*frame.columns}
        ):
            self.notice("Some bytes could not be read as letters, and show as \ufffd. Check --encoding.")
        cluster = pl.col("cluster").fill_null(UNNAMED_CLUSTER)
        if self.options.cluster:
            self._refuse_merging_clusters(frame)
            cluster = pl.lit(self.options.cluster)
        source, load_id = pl.col("source").fill_null(self.source), pl.lit(self.load.load_id, pl.Int64)
        self._batch.hold(table, frame.with_columns(source, cluster=cluster, load_id=load_id))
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
            select * exclude (load_id) replace (nullif(cluster, ?) as cluster) from landed.{table.name}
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
    """The sources of one command."""

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self.connection = connection
        self.landings: list[Landing] = []
        self._held: list[tuple[Table, pl.DataFrame]] = []

    @contextmanager
    def source(self, kind: str, source: str, options: ReadOptions) -> Iterator[Landing]:
        """An error inside discards this source's rows and cursors, and no others."""
        before = len(self._held)
        landing = Landing(self, kind, source, options)
        try:
            yield landing
        except BaseException:
            del self._held[before:]
            raise
        for name, value in landing.stored_cursors().items():
            schema.write_meta(self.connection, name, value)
        landing.add(REJECTS, landing.rejects, counted=False)
        self._record(landing, error=None)
        self.landings.append(landing)

    def record_failure(self, kind: str, source: str, options: ReadOptions, error: str) -> None:
        """Remember, for `doctor`, that a source could not be read."""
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
        self._held.append((table, frame))

    def merge(self) -> None:
        """Move what waits into the landed tables. Each that changes gets a `changed_TABLE`."""
        write_loads(self.connection, [landing.load for landing in self.landings])
        for table in {table.name: table for table, _ in self._held}.values():
            frames = (frame.with_columns(is_added=True) for each, frame in self._held if each is table)
            stage(self.connection, table, frames)
            merge(self.connection, table)
        self._held.clear()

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
