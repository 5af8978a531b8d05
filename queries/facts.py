"""`fact_<table>`: each landed table with its clusters and host names resolved."""

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.models.host_identity import Authority, Spelling, resolve
from gpuledger.models.settings import Settings
from gpuledger.models.storage import sql_text
from gpuledger.models.tables import landed_tables
from gpuledger.models.tables.common import JOB_ERRORS
from gpuledger.models.tables.table import UNNAMED_CLUSTER, Table


def create_table(connection: DuckDBPyConnection, name: str, frame: pl.DataFrame) -> None:
    connection.register("computed", frame.to_arrow())
    connection.execute(f"create or replace table {name} as from computed")
    connection.unregister("computed")


def create_facts(connection: DuckDBPyConnection, settings: Settings) -> None:
    # Job output names pods and containers as often as hosts.
    queries = [query for table in landed_tables() if table != JOB_ERRORS and (query := _spellings_in(table))]
    spellings = [
        Spelling(cluster, name, Authority(authority))
        for cluster, name, authority in connection.sql(" union ".join(queries)).fetchall()
        if name
    ]
    clusters = {each.cluster for each in spellings} - {UNNAMED_CLUSTER}
    identities = resolve(spellings, clusters, settings.aliases, settings.cluster)
    rows = sorted((*landed, *resolved) for landed, resolved in identities.hosts.items())
    columns = dict.fromkeys(("raw_cluster", "raw_host", "cluster", "host"), pl.String)
    create_table(connection, "host_names", pl.DataFrame(rows, columns, orient="row"))
    for table in landed_tables():
        view = _resolved(table, identities.unnamed_cluster)
        connection.execute(f"create or replace temp view fact_{table.name} as {view}")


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


def _resolved(table: Table, unnamed_cluster: str) -> str:
    cluster = f"coalesce(nullif(fact.cluster, ''), {sql_text(unnamed_cluster)})"
    if table == JOB_ERRORS:
        # A job's id can tell its cluster later.
        return f"from landed.{table.name}"
    if not {"host", "hosts"} & table.fields.keys():
        return f"select fact.* replace ({cluster} as cluster) from landed.{table.name} as fact"
    host, replaced = ("host", ", known.host as host") if "host" in table.fields else ("hosts[1]", "")
    return f"""
        select fact.* replace (coalesce(known.cluster, {cluster}) as cluster{replaced})
        from landed.{table.name} as fact
        left join host_names as known on known.raw_cluster = fact.cluster and known.raw_host = fact.{host}"""
