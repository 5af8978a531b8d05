"""Rebuilds every derived table from the landed facts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.ledger.storage import sql_text
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.ledger.tables.common import TABLES as COMMON_TABLES
from gpuledger.models.rules import CONFIRMATIONS
from gpuledger.models.rules.catalog import Catalog
from gpuledger.models.settings import Settings
from gpuledger.queries.build.names import create_facts, create_table
from gpuledger.queries.build.retention.horizons import stored_horizons
from gpuledger.queries.build.rule_tables import RULE_TABLES
from gpuledger.queries.build.steps import SQL_FOLDER, all_steps, in_order
from gpuledger.queries.build.versions import versions

Stage = Callable[[DuckDBPyConnection, Settings], None]

# A rebuild has no past to carry over.
_NO_PAST = {
    "carried": "select null::varchar as cluster where false",
    "sealed": "select '' as cluster, '' as host, now() as sealed_until, now() as read_from where false",
}


class Derivation:
    """The steps, and where their tables are."""

    def __init__(self, connection: DuckDBPyConnection, settings: Settings) -> None:
        self.connection = connection
        self.silent_sources = _silent_sources(connection)
        self.steps = all_steps(self.silent_sources)
        self.horizon = stored_horizons(connection).history
        self.versions = versions(settings) | {"shape": f"{sorted(self.silent_sources)} {self.horizon}"}
        self._catalog = Catalog(settings)

    def stored_steps(self) -> list[str]:
        return [name for name, step in self.steps.items() if step.is_stored and not name.endswith("_window")]

    def table(self, name: str) -> str:
        """Readers get a view in `main` instead, where retention hides some of a table's rows."""
        step = self.steps[name]
        is_hidden = not step.is_public or (self.horizon and "retained" in step.head)
        return f"ledger.{'derived' if is_hidden else 'main'}.{name}"

    def query(self, name: str, inputs: Mapping[str, str]) -> str:
        """A step's SQL, with these queries standing in for the tables that it reads."""
        step = self.steps[name]
        given = [f"{each} as not materialized ({sql})" for each, sql in inputs.items() if each in step.reads]
        return f"with {', '.join(given)} from ({step.sql}\n)" if given else f"from ({step.sql}\n)"

    def create(self, name: str, inputs: Mapping[str, str], kind: str, target: str) -> None:
        query = self.query(name, inputs)
        with naming_step(name):
            if name in RULE_TABLES:
                rules = RULE_TABLES[name].judge(self._catalog, self.connection.sql(query).pl())
                create_table(self.connection, target, rules, kind)
            else:
                self.connection.execute(f"create or replace {kind} {target} as {query}")

    def build(self, targets: Iterable[str], *, is_temporary: bool = False) -> None:
        """Derive these steps, and all that they read, whole."""
        steps = {name: self.steps[name] for name in self.steps if not name.endswith("_window")}
        order = in_order(steps, targets)
        for place, name in enumerate(order):
            step = steps[name]
            if step.is_stored and not is_temporary:
                self.create(name, _NO_PAST, "table", self.table(name))
            else:
                self.create(name, _NO_PAST, "temp view" if self._is_view(name) else "temp table", name)
            if not is_temporary:
                self._drop_used_up(order[: place + 1], order[place + 1 :])

    def _is_view(self, name: str) -> bool:
        return bool(self.steps[name].parts) or "inline" in self.steps[name].head

    def _drop_used_up(self, done: list[str], to_do: list[str]) -> None:
        """Frees the memory of temporary tables that the last step was the last to read."""
        wanted, needed = [each for name in to_do for each in self.steps[name].reads], set()
        while wanted:
            if (name := wanted.pop()) in self.steps and name not in needed:
                needed.add(name)
                wanted += self.steps[name].reads if self._is_view(name) else ()
        for name in self.steps[done[-1]].reads & self.steps.keys() - needed:
            if not (self.steps[name].is_stored or self._is_view(name)):
                self.connection.execute(f"drop table temp.{name}")


def derive(connection: DuckDBPyConnection, settings: Settings, resolve: Stage = create_facts) -> None:
    """`resolve` creates the tables of names and the `fact_` views."""
    start_afresh(connection)
    work = Derivation(connection, settings)
    with reading_derived(connection):
        resolve(connection, settings)
        work.build(work.stored_steps())
    if work.horizon:
        _hide_pruned(work)
    for name, version in work.versions.items():
        schema.write_meta(connection, name, version)


@contextmanager
def reading_derived(connection: DuckDBPyConnection) -> Iterator[None]:
    """Inside, a name means the whole table and not the view that retention puts before it."""
    connection.execute("set search_path = 'ledger.derived,ledger.main'")
    yield
    connection.execute("use ledger.main")


@contextmanager
def naming_step(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"while deriving {name}")
        raise


def _hide_pruned(work: Derivation) -> None:
    """`retained` is a condition on the table's rows, or a query that stands for the table."""
    moment = sql_text(str(work.horizon))
    work.connection.execute(f"create or replace macro horizon() as {moment}::timestamptz")
    views = {name: step.head["retained"] for name, step in work.steps.items() if "retained" in step.head}
    # The views read one another, so each first stands for its whole table.
    for name in views:
        work.connection.execute(f"create view main.{name} as from derived.{name}")
    for name, retained in views.items():
        query = retained if retained.startswith("select") else f"from derived.{name} as own where {retained}"
        with naming_step(name):
            work.connection.execute(f"create or replace view main.{name} as {query}")


def start_afresh(connection: DuckDBPyConnection) -> None:
    """No step can then read an earlier run's table, and none of an older version lingers."""
    listed = """
        select table_catalog, table_schema, table_name, if(table_type = 'VIEW', 'view', 'table')
        from information_schema.tables
        where table_catalog in ('ledger', 'temp') and table_schema in ('main', 'derived')"""
    for database, place, name, kind in connection.sql(listed).fetchall():
        connection.execute(f'drop {kind} {database}.{place}."{name}"')
    connection.execute("create schema if not exists ledger.derived")
    connection.execute(f"create or replace macro confirmations() as {CONFIRMATIONS}")
    for name in ("macros.sql", "node_macros.sql"):
        connection.execute((SQL_FOLDER / name).read_text(encoding="utf-8"))


def _silent_sources(connection: DuckDBPyConnection) -> set[str]:
    """Sources whose own tables are all empty. Planning their steps would take most of a small update."""
    own = [table.name for table in landed_tables() if table not in COMMON_TABLES]
    staged = {folder.name for folder in (SQL_FOLDER / "staging").iterdir()}
    sources = staged & {name.partition("_")[0] for name in own}
    filled = connection.sql(
        " union all ".join(f"(select '{name}' from landed.{name} limit 1)" for name in own)
    )
    return sources - {name.partition("_")[0] for (name,) in filled.fetchall()}
