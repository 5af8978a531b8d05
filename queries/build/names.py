"""`fact_<table>`: each landed table with its clusters and host names resolved."""

from collections.abc import Callable, Iterable

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.models.fleet.host_identity import Authority, Identities, Spelling, resolve
from gpuledger.models.ledger import schema
from gpuledger.models.ledger.frames import execute_on
from gpuledger.models.ledger.storage import sql_text
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.ledger.tables.common import JOB_ERRORS, OVERRIDES
from gpuledger.models.ledger.tables.corrections import STATEMENTS
from gpuledger.models.ledger.tables.table import UNNAMED_CLUSTER, Table
from gpuledger.models.settings import Settings

HOST_NAMES = pl.Schema(dict.fromkeys(("raw_cluster", "raw_host", "cluster", "host"), pl.String))
# Each way in which a landed table spells a host.
_SPELLINGS = "ledger.derived.spellings"
_HOST_SOURCES = """
    select spelt.* exclude (cluster) replace (known.host as host), known.cluster
    from {} as spelt
    join host_names as known on known.raw_cluster = spelt.cluster and known.raw_host = spelt.host"""


def create_table(connection: DuckDBPyConnection, name: str, frame: pl.DataFrame, kind: str = "table") -> None:
    execute_on(connection, f"create or replace {kind} {name} as from frame", frame)


def create_facts(connection: DuckDBPyConnection, settings: Settings) -> None:
    spellings = _spellings(landed_tables(), "landed.{}".format)
    connection.execute(f"create or replace table {_SPELLINGS} as {spellings}")
    identities = _resolve(connection, settings)
    create_table(connection, "ledger.main.host_names", _host_names(identities))
    schema.write_meta(connection, "unnamed_cluster", identities.unnamed_cluster)
    _create_views(connection, "fact_", landed_tables(), "landed.{}".format)
    connection.execute(f"create or replace temp view fact_spellings as {_HOST_SOURCES.format(_SPELLINGS)}")


def update_facts(connection: DuckDBPyConnection, settings: Settings, changed: list[str]) -> set[str] | None:
    """Creates `fact_X` and, for what changed, `diff_fact_X`, and returns the names of those that changed.

    None if a name now means another host than it did, which calls for a rebuild.
    """
    tables = [table for table in landed_tables() if table.name in changed]
    changes = {f"fact_{name}" for name in changed}
    if _update_spellings(connection, tables):
        identities = _resolve(connection, settings)
        old, new = connection.sql("from host_names").pl(), _host_names(identities)
        has_moved = identities.unnamed_cluster != schema.read_meta(connection, "unnamed_cluster")
        if has_moved or len(old.join(new, on=old.columns, how="anti")):
            return None
        added = new.join(old, on=old.columns, how="anti").with_columns(is_added=True)
        create_table(connection, "diff_host_names", added, "temp table")
        # What was stated of a host follows its name.
        if connection.sql(
            "from landed.statements where host in (select raw_host from diff_host_names)"
        ).fetchall():
            return None
        connection.execute(
            f"""
            insert into host_names select * exclude (is_added) from diff_host_names;
            create temp view diff_fact_spellings as {_HOST_SOURCES.format("diff_spellings")}"""
        )
        changes |= {"host_names", "fact_spellings"}
    _create_views(connection, "fact_", landed_tables(), "landed.{}".format)
    _create_views(connection, "diff_fact_", tables, "changed_{}".format)
    connection.execute(f"create or replace temp view fact_spellings as {_HOST_SOURCES.format(_SPELLINGS)}")
    return changes


def _update_spellings(connection: DuckDBPyConnection, tables: list[Table]) -> bool:
    """Whether any came or went. A table is searched only if it may have lost one."""
    added = _spellings(tables, "(from changed_{} where is_added)".format)
    removed = _spellings(tables, "(from changed_{} where not is_added)".format)
    if not added:
        return False
    connection.execute(
        f"""
        create temp table added_spellings as {added};
        create temp table doubted_spellings as from ({removed}) except from added_spellings"""
    )
    doubted = connection.sql("select distinct landed_in from doubted_spellings").fetchall()
    remaining = _spellings([table for table in tables if (table.name,) in doubted], "landed.{}".format)
    connection.execute(
        f"""
        create temp table diff_spellings as
        select *, true as is_added from (from added_spellings except from {_SPELLINGS})
        union all
        select *, false from (from doubted_spellings except from ({remaining or "from added_spellings"}))"""
    )
    if not connection.sql("from diff_spellings limit 1").fetchall():
        return False
    connection.execute(
        f"""
        delete from {_SPELLINGS} as own
        where own in (select {{cluster: cluster, host: host, authority: authority, landed_in: landed_in}}
            from diff_spellings where not is_added);
        insert into {_SPELLINGS} select * exclude (is_added) from diff_spellings where is_added"""
    )
    return True


def _spellings(tables: Iterable[Table], rows_of: Callable[[str], str]) -> str:
    # Job output names pods and containers as often as hosts. Corrections must keep no forgotten name alive.
    naming = (table for table in tables if table not in (JOB_ERRORS, OVERRIDES, STATEMENTS))
    queries = (_spellings_in(table, rows_of(table.name)) for table in naming)
    return " union all ".join(query for query in queries if query)


def _spellings_in(table: Table, rows: str) -> str | None:
    if "hosts" in table.fields:
        named = f"(select cluster, unnest(hosts) as host from (select distinct cluster, hosts from {rows}))"
        authority = f"{Authority.SCHEDULER:d}"
    elif "host" in table.fields:
        # A source's own tables are named after it.
        named, origin = rows, "origin" if "origin" in table.fields else sql_text(table.name.partition("_")[0])
        authority = f"""
            case when {origin} in ('slurm', 'k8s') then {Authority.SCHEDULER:d}
                 when {origin} = 'inventory' then {Authority.INVENTORY:d} else {Authority.OTHER:d} end"""
    else:
        return None
    return f"""
        select distinct cluster, host, {authority} as authority, '{table.name}' as landed_in
        from {named} where host != ''"""


def _resolve(connection: DuckDBPyConnection, settings: Settings) -> Identities:
    landed = connection.sql(f"select distinct cluster, host, authority from {_SPELLINGS}").fetchall()
    authorities = tuple(Authority)
    spellings = [Spelling(cluster, name, authorities[authority]) for cluster, name, authority in landed]
    clusters = {each.cluster for each in spellings} - {UNNAMED_CLUSTER}
    return resolve(spellings, clusters, settings.aliases, settings.cluster)


def _host_names(identities: Identities) -> pl.DataFrame:
    rows = [(*spelt, *resolved) for spelt, resolved in identities.hosts.items()]
    return pl.DataFrame(rows, HOST_NAMES, orient="row").sort(pl.all())


def _create_views(
    connection: DuckDBPyConnection, prefix: str, tables: Iterable[Table], rows_of: Callable[[str], str]
) -> None:
    unnamed = schema.read_meta(connection, "unnamed_cluster")
    [(hosts_tell_cluster,)] = connection.sql(
        "select count(*) > 0 from host_names where raw_cluster = '' and cluster != ?", params=[unnamed]
    ).fetchall()
    for table in tables:
        columns = [*table.columns, "is_added"] if prefix.startswith("diff") else table.columns
        rows = f"""(select "{'", "'.join(columns)}" from {rows_of(table.name)}) as fact"""
        view = _resolved(table, rows, sql_text(unnamed), hosts_tell_cluster)
        connection.execute(f"create or replace temp view {prefix}{table.name} as {view}")


def _resolved(table: Table, facts: str, unnamed_cluster: str, hosts_tell_cluster: bool) -> str:
    cluster = f"coalesce(nullif(fact.cluster, ''), {unnamed_cluster})"
    if table in (JOB_ERRORS, OVERRIDES):
        # A job's id can tell its cluster later.
        return f"from {facts}"
    if table == STATEMENTS:
        # It follows its host to another cluster, where no namesake can be meant.
        return f"""
            select fact.* replace (known.cluster as cluster, known.host as host)
            from {facts}
            join host_names as known on known.raw_host = fact.host and known.raw_cluster = known.cluster
            qualify known.cluster = fact.cluster
                or (is_name_unique and count(distinct known.cluster) over (partition by fact.host) = 1)"""
    if "host" not in table.fields and not ("hosts" in table.fields and hosts_tell_cluster):
        return f"select fact.* replace ({cluster} as cluster) from {facts}"
    host, replaced = ("host", ", known.host as host") if "host" in table.fields else ("hosts[1]", "")
    return f"""
        select fact.* replace (coalesce(known.cluster, {cluster}) as cluster{replaced})
        from {facts}
        left join host_names as known on known.raw_cluster = fact.cluster and known.raw_host = fact.{host}"""
