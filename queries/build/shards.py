"""Deriving each cluster apart, with the same result as deriving all together.

Names are resolved across the whole ledger first. After that no step looks beyond its cluster, except
to find the attempt that job output or an override means.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import attach, sql_text
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import Derivation, derive, reading_derived, start_afresh
from gpuledger.queries.build.names import create_facts
from gpuledger.queries.build.rule_tables import RULE_TABLES

_INPUTS = ("host_names", "fact_spellings", *(f"fact_{table.name}" for table in landed_tables()))


@dataclass(frozen=True)
class Shard:
    """One cluster's resolved facts, in Parquet files under `folder/TABLE/shard=NUMBER/`."""

    folder: Path
    number: int

    def rows(self, table: str) -> str:
        files = [self.folder / f"{table}.parquet", *(self.folder / table).glob(f"shard={self.number}/*")]
        return f"from read_parquet([{', '.join(map(sql_text, files))}], hive_partitioning = false)"


def split(connection: DuckDBPyConnection, settings: Settings, folder: Path) -> list[Shard]:
    start_afresh(connection)
    with reading_derived(connection):
        create_facts(connection, settings)
        sources = {name: name for name in _INPUTS}
        placing = []
        if connection.sql("from fact_job_errors where cluster = '' limit 1").fetchall():
            placing.append("job_errors")
            sources["fact_job_errors"] = """(
                select * exclude (attempt_id) replace (coalesce(cluster, '') as cluster) from job_errors)"""
        if connection.sql("from fact_overrides limit 1").fetchall():
            placing.append("placed_overrides")
            sources["fact_overrides"] = "placed_overrides"
        # Together, since both read all attempts.
        Derivation(connection, settings).build(placing, is_temporary=True)
        named = " union ".join(f"select distinct cluster from {source}" for source in sources.values())
        connection.execute(
            f"""
            create temp table shard_numbers as
            select cluster, row_number() over (order by cluster) as shard
            from ({named}) where cluster != ''"""
        )
        folder.mkdir()
        for name, source in sources.items():
            connection.execute(
                f"""
                copy (from {source} limit 0) to {sql_text(folder / f"{name}.parquet")};
                copy (
                    select own.*, coalesce(shard, 1) as shard
                    from {source} as own left join shard_numbers using (cluster)
                ) to {sql_text(folder / name)} (format parquet, partition_by (shard))"""
            )
    [(count,)] = connection.sql("select greatest(count(*), 1) from shard_numbers").fetchall()
    return [Shard(folder, number + 1) for number in range(count)]


def derive_alone(connection: DuckDBPyConnection, settings: Settings, shard: Shard) -> None:
    """Into an empty database."""
    schema.bring_up_to_date(connection)
    for table in landed_tables():
        rows = shard.rows(f"fact_{table.name}")
        connection.execute(f"drop table landed.{table.name}; create view landed.{table.name} as {rows}")

    def read_shard(*_: object) -> None:
        for name in _INPUTS:
            connection.execute(f"create temp view {name} as {shard.rows(name)}")

    derive(connection, settings, resolve=read_shard)


def merge(connection: DuckDBPyConnection, settings: Settings, derived: Sequence[Path]) -> None:
    """Replace the derived tables with those of the shards."""

    def names_alone(*_: object) -> None:
        create_facts(connection, settings)
        for table in landed_tables():
            rows = f"select * exclude (load_id) from landed.{table.name} limit 0"
            connection.execute(f"create or replace temp view fact_{table.name} as {rows}")

    derive(connection, settings, resolve=names_alone)
    work = Derivation(connection, settings)
    # Rules are the same in every shard.
    tables = {name: work.table(name) for name in work.stored_steps() if name not in RULE_TABLES}
    connection.execute(";".join(f"delete from {table}" for table in tables.values()))
    for number, path in enumerate(derived):
        database = f"shard_{number}"
        attach(connection, path, database, read_only=True)
        listed = "select schema_name, table_name from duckdb_tables() where database_name = ?"
        for place, name in connection.sql(listed, params=[database]).fetchall():
            if place in ("main", "derived") and name in tables:
                connection.execute(f"insert into {tables[name]} from {database}.{place}.{name}")
