"""Derives each cluster in a task of its own."""

from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from gpuledger.app.spark.session import Spark, task_database
from gpuledger.models.ledger.storage import attach, sql_text
from gpuledger.models.settings import Settings
from gpuledger.queries.build import shards
from gpuledger.queries.build.versions import RULE_SETTINGS


def derive_in_tasks(spark: Spark, connection: DuckDBPyConnection, settings: Settings) -> None:
    # The rest may hold secrets.
    rules = Settings(**{name: getattr(settings, name) for name in (*RULE_SETTINGS, "database_memory")})
    derive_shard = partial(_derive_shard, spark.scratch, rules)
    inputs = shards.split(connection, settings, spark.scratch / "facts")
    shards.merge(connection, settings, spark.run("deriving clusters", derive_shard, inputs))


def _derive_shard(scratch: Path, settings: Settings, shard: shards.Shard) -> Path:
    with task_database(scratch) as (connection, folder):
        connection.execute(f"set memory_limit = {sql_text(settings.database_memory)}")
        attach(connection, folder / "derived.duckdb", "ledger")
        connection.execute("use ledger")
        shards.derive_alone(connection, settings, shard)
        connection.execute("checkpoint ledger")
    return folder / "derived.duckdb"
