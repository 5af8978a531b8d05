"""Deriving each cluster apart, with the same result as deriving all together.

Names are resolved across the whole ledger first. After that no step looks beyond its cluster, except
to number outages and failures, and to find the cluster of job output that names none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import attach, sql_text
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import derive
from gpuledger.queries.build.facts import NAME_TABLES, create_facts, create_table, landed_rows
from gpuledger.queries.build.rule_tables import RULE_TABLES

# These ids are row numbers, in the order of clusters. By the table that gives them out, their columns.
_IDS = {"outages": ("outage_id",), "failures": ("failure_id", "shared_event_id")}
_NAMES_A_JOB = "(job_id in (from named_jobs) or raw_id in (from named_jobs))"


@dataclass(frozen=True)
class Shard:
    """Resolved facts, in Parquet files under `folder/TABLE/shard=NUMBER/`."""

    folder: Path
    number: int

    def rows(self, table: str) -> str | None:
        files = [sql_text(file) for file in sorted((self.folder / table).glob(f"shard={self.number}/*"))]
        return f"from read_parquet([{', '.join(files)}], hive_partitioning = false)" if files else None


def split(
    connection: DuckDBPyConnection, settings: Settings, scratch: Path, derive_shard: Callable[[Shard], Path]
) -> list[Shard]:
    """One shard for each cluster, in order."""
    create_facts(connection, settings)
    facts = _facts()
    named = " union ".join(f"select distinct cluster from {view}" for view in facts.values())
    connection.execute(
        f"""
        create or replace temp table shard_numbers as
        select cluster, row_number() over (order by cluster) as shard from ({named}) where cluster != ''"""
    )
    [(count, unplaced)] = connection.sql(
        "select count(*), (select count(*) from fact_job_errors where cluster = '') from shard_numbers"
    ).fetchall()
    if count > 1 and unplaced:
        _place_job_errors(connection, scratch / "matching", derive_shard)
    numbered = """
        select fact.*, coalesce(shard, 1) as shard from {} as fact left join shard_numbers using (cluster)"""
    _write(connection, scratch / "facts", {table: numbered.format(view) for table, view in facts.items()})
    return [Shard(scratch / "facts", number + 1) for number in range(max(count, 1))]


def derive_alone(connection: DuckDBPyConnection, settings: Settings, shard: Shard) -> None:
    """Into an empty database."""
    schema.bring_up_to_date(connection)
    for table in landed_tables():
        if rows := shard.rows(table.name):
            connection.execute(f"drop table landed.{table.name}; create view landed.{table.name} as {rows}")

    def resolved_already(*_: object) -> None:
        _create_empty_names(connection)
        for name in NAME_TABLES:
            if rows := shard.rows(name):
                connection.execute(f"insert into {name} {rows}")
        for table in landed_tables():
            columns = ", ".join(f'"{name}"' for name in table.columns)
            connection.execute(
                f"create temp view fact_{table.name} as select {columns} from landed.{table.name}"
            )

    derive(connection, settings, resolve=resolved_already)


def merge(connection: DuckDBPyConnection, settings: Settings, derived: Sequence[Path]) -> None:
    """Replace the derived tables with those of the shards, given in order."""

    def no_facts(*_: object) -> None:
        _create_empty_names(connection)
        for table in landed_tables():
            connection.execute(
                f"create or replace temp view fact_{table.name} as from {landed_rows(table.name)} limit 0"
            )

    # This leaves every table in place and empty, with the macros and editions that go with them.
    derive(connection, settings, resolve=no_facts)
    offsets = dict.fromkeys(_IDS, 0)
    for number, path in enumerate(derived):
        name = f"shard_{number}"
        attach(connection, path, name, read_only=True)
        _append(connection, name, {column: offsets[table] for table in _IDS for column in _IDS[table]})
        for table, (column, *_) in _IDS.items():
            [(highest,)] = connection.sql(f"select max({column}) from {name}.{table}").fetchall()
            offsets[table] += highest or 0


def _create_empty_names(connection: DuckDBPyConnection) -> None:
    for name, columns in NAME_TABLES.items():
        create_table(connection, name, pl.DataFrame(schema=columns))


def _append(connection: DuckDBPyConnection, database: str, offsets: dict[str, int]) -> None:
    listed = """
        select table_name, list(column_name)
        from duckdb_columns() where database_name = ? and schema_name = 'main' group by all"""
    for table, columns in connection.sql(listed, params=[database]).fetchall():
        # Rules are the same in every shard.
        if table not in RULE_TABLES:
            shifted = ", ".join(f"{name} + {offsets[name]} as {name}" for name in columns if name in offsets)
            replaced = f"replace ({shifted})" if shifted else ""
            connection.execute(f"insert into {table} select * {replaced} from {database}.{table}")


def _place_job_errors(
    connection: DuckDBPyConnection, folder: Path, derive_shard: Callable[[Shard], Path]
) -> None:
    """Derive only the jobs that the output may belong to, in all clusters at once."""
    connection.execute(
        """
        create or replace temp view named_jobs as
        select job_id from fact_job_errors
        union select unnest([job_id, raw_id]) from fact_slurm_provisional_attempts"""
    )
    has_pods = """exists (
        from (select job_id from fact_k8s_pods union select job_id from fact_k8s_jobs)
        semi join (from fact_job_errors where cluster = '') using (job_id))"""
    conditions = {table: has_pods for table in _facts() if table.startswith("k8s_")}
    conditions |= {"job_errors": "true", "slurm_provisional_attempts": "true", "attempts": _NAMES_A_JOB}
    _write(
        connection,
        folder,
        {
            table: f"select *, 1 as shard from fact_{table} where {condition}"
            for table, condition in conditions.items()
        },
    )
    attach(connection, derive_shard(Shard(folder, 1)), "matched", read_only=True)
    connection.execute(
        """
        create or replace temp view fact_job_errors as
        select * exclude (attempt_id) replace (coalesce(cluster, '') as cluster) from matched.job_errors"""
    )


def _facts() -> dict[str, str]:
    return {name: name for name in NAME_TABLES} | {
        table.name: f"fact_{table.name}" for table in landed_tables()
    }


def _write(connection: DuckDBPyConnection, folder: Path, queries: dict[str, str]) -> None:
    folder.mkdir()
    for table, query in queries.items():
        connection.execute(
            f"copy ({query}) to {sql_text(folder / table)} (format parquet, partition_by (shard))"
        )
