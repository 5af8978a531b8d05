"""`fact_<table>`: each landed table with its clusters and host names resolved."""

from collections.abc import Callable
from hashlib import sha256

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.models.fleet.host_identity import Authority, Identities, Spelling, resolve
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.frames import execute_on
from gpuledger.models.ledger.storage import sql_text
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.ledger.tables.common import JOB_ERRORS
from gpuledger.models.ledger.tables.corrections import STATEMENTS
from gpuledger.models.ledger.tables.table import UNNAMED_CLUSTER, Table
from gpuledger.models.settings import Settings

# What `create_facts` stores. `host_numbers` also has a null host for each cluster with rows that name none.
NAME_TABLES = {
    "host_names": pl.Schema(dict.fromkeys(("raw_cluster", "raw_host", "cluster", "host"), pl.String)),
    "host_numbers": pl.Schema({"cluster": pl.String, "host": pl.String, "host_number": pl.Int64}),
}


def create_table(connection: DuckDBPyConnection, name: str, frame: pl.DataFrame, kind: str = "table") -> None:
    execute_on(connection, f"create or replace {kind} {name} as from frame", frame)


def landed_rows(name: str) -> str:
    return f"(select * exclude (load_id) from landed.{name})"


def create_facts(connection: DuckDBPyConnection, settings: Settings) -> None:
    schema.write_meta(connection, "spellings_digest", _gather_spellings(connection))
    identities, tables = _resolve(connection, settings)
    for name, rows in tables.items():
        create_table(connection, name, pl.DataFrame(rows, NAME_TABLES[name], orient="row"))
    schema.write_meta(connection, "unnamed_cluster", identities.unnamed_cluster)
    schema.write_meta(connection, "names_digest", _digest(identities, tables))
    create_views(connection, "fact_", landed_rows)


def has_same_names(connection: DuckDBPyConnection, settings: Settings) -> bool:
    """Whether `create_facts` would store what it stored last time."""
    spellings = _gather_spellings(connection)
    if spellings == schema.read_meta(connection, "spellings_digest"):
        return True
    schema.write_meta(connection, "spellings_digest", spellings)
    return _digest(*_resolve(connection, settings)) == schema.read_meta(connection, "names_digest")


def create_views(connection: DuckDBPyConnection, prefix: str, rows_of: Callable[[str], str]) -> None:
    unnamed = schema.read_meta(connection, "unnamed_cluster")
    [(hosts_tell_cluster,)] = connection.sql(
        "select count(*) > 0 from host_names where raw_cluster = '' and cluster != ?", params=[unnamed]
    ).fetchall()
    for table in landed_tables():
        view = _resolved(table, f"{rows_of(table.name)} as fact", sql_text(unnamed), hosts_tell_cluster)
        connection.execute(f"create or replace temp view {prefix}{table.name} as {view}")


def _gather_spellings(connection: DuckDBPyConnection) -> str:
    """Creates `spellings`, and returns a digest of it."""
    # Job output names pods and containers as often as hosts. Corrections must keep no forgotten name alive.
    naming = [table for table in landed_tables() if table not in (JOB_ERRORS, STATEMENTS)]
    queries = [query for table in naming if (query := _spellings_in(table))]
    connection.execute(
        f"create or replace temp table spellings (cluster, name, authority) as {' union '.join(queries)}"
    )
    return str(connection.sql("select sum(hash(spellings)) from spellings").fetchall()[0][0])


def _resolve(
    connection: DuckDBPyConnection, settings: Settings
) -> tuple[Identities, dict[str, list[tuple[object, ...]]]]:
    landed = connection.sql("from spellings").fetchall()
    spellings = [Spelling(cluster, name, Authority(authority)) for cluster, name, authority in landed if name]
    clusters = {each.cluster for each in spellings} - {UNNAMED_CLUSTER}
    identities = resolve(spellings, clusters, settings.aliases, settings.cluster)
    hostless = {(cluster or identities.unnamed_cluster, "") for cluster, name, _ in landed if not name}
    numbered = enumerate(sorted({*identities.hosts.values(), *hostless}))
    return identities, {
        "host_names": [(*spelt, *resolved) for spelt, resolved in sorted(identities.hosts.items())],
        "host_numbers": [(cluster, host or None, number) for number, (cluster, host) in numbered],
    }


def _digest(identities: Identities, tables: object) -> str:
    return sha256(repr((identities.unnamed_cluster, tables)).encode()).hexdigest()


def _spellings_in(table: Table) -> str | None:
    if "hosts" in table.fields:
        lists = f"(select distinct cluster, hosts from landed.{table.name})"
        return f"select distinct cluster, unnest(hosts), {Authority.SCHEDULER:d} from {lists}"
    if "host" not in table.fields:
        return None
    # A source's own tables are named after it.
    origin = "origin" if "origin" in table.fields else sql_text(table.name.partition("_")[0])
    return f"""
        select distinct cluster, host,
            case when {origin} in ('slurm', 'k8s') then {Authority.SCHEDULER:d}
                 when {origin} = 'inventory' then {Authority.INVENTORY:d} else {Authority.OTHER:d} end
        from landed.{table.name}"""


def _resolved(table: Table, facts: str, unnamed_cluster: str, hosts_tell_cluster: bool) -> str:
    cluster = f"coalesce(nullif(fact.cluster, ''), {unnamed_cluster})"
    if table == JOB_ERRORS:
        # A job's id can tell its cluster later.
        return f"from {facts}"
    if table == STATEMENTS:
        # It follows its host to another cluster, where no namesake can be meant.
        return f"""
            select fact.* replace (known.cluster as cluster, known.host as host)
            from {facts}
            join host_names as known on known.raw_host = fact.host and known.raw_cluster = known.cluster
            qualify known.cluster = fact.cluster
                or (is_name_unique and count(*) over (partition by correction_id, fact.host) = 1)"""
    if "host" not in table.fields and not ("hosts" in table.fields and hosts_tell_cluster):
        return f"select fact.* replace ({cluster} as cluster) from {facts}"
    host, replaced = ("host", ", known.host as host") if "host" in table.fields else ("hosts[1]", "")
    return f"""
        select fact.* replace (coalesce(known.cluster, {cluster}) as cluster{replaced})
        from {facts}
        left join host_names as known on known.raw_cluster = fact.cluster and known.raw_host = fact.{host}"""
