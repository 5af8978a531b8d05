"""Rebuilds every derived table from the landed facts."""

from collections.abc import Callable, Iterable

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.ledger.tables.common import TABLES as COMMON_TABLES
from gpuledger.models.rules.catalog import Catalog
from gpuledger.models.settings import Settings
from gpuledger.queries.build.edition import editions
from gpuledger.queries.build.facts import create_facts, create_table
from gpuledger.queries.build.rule_tables import RULE_TABLES
from gpuledger.queries.build.steps import PUBLISHED, SQL_FOLDER, Step, all_steps, in_order

Stage = Callable[[DuckDBPyConnection, Settings], None]


class Derivation:
    """Runs steps, each once."""

    def __init__(self, connection: DuckDBPyConnection, settings: Settings) -> None:
        self.connection = connection
        self.steps = all_steps(_silent_sources(connection))
        self.done: set[str] = set()
        self._catalog = Catalog(settings)

    def run(self, targets: Iterable[str]) -> None:
        for name in in_order(self.steps, targets):
            if name not in self.done:
                try:
                    self.make(name, self.steps[name])
                except Exception as error:
                    error.add_note(f"while deriving {name}")
                    raise
                self.done.add(name)

    def finish(self) -> None:
        self.run(name for name, step in self.steps.items() if step.kind == PUBLISHED)

    def make(self, name: str, step: Step) -> None:
        if name in RULE_TABLES:
            rules = RULE_TABLES[name].compute(self.connection, self._catalog)
            create_table(self.connection, name, rules, step.kind)
        else:
            self.connection.execute(f"create or replace {step.kind} {name} as {step.sql}")


def derive(connection: DuckDBPyConnection, settings: Settings, resolve: Stage = create_facts) -> None:
    """`resolve` creates the tables of names and the `fact_` views."""
    connection.execute((SQL_FOLDER / "macros.sql").read_text(encoding="utf-8"))
    _drop_derived(connection)
    resolve(connection, settings)
    Derivation(connection, settings).finish()
    for name, edition in editions(settings).items():
        schema.write_meta(connection, name, edition)


def _drop_derived(connection: DuckDBPyConnection) -> None:
    """No step can then read an earlier run's table, and none of an older version lingers."""
    listed = "select table_name from duckdb_tables() where database_name = 'ledger' and schema_name = 'main'"
    for (name,) in connection.sql(listed).fetchall():
        connection.execute(f'drop table ledger.main."{name}"')


def _silent_sources(connection: DuckDBPyConnection) -> set[str]:
    """Sources whose own tables are all empty. Planning their steps would take most of a small update."""
    own = [table.name for table in landed_tables() if table not in COMMON_TABLES]
    filled = connection.sql(
        " union all ".join(f"(select '{name}' from landed.{name} limit 1)" for name in own)
    )
    sources = {name.partition("_")[0] for name in own}
    return sources - {name.partition("_")[0] for (name,) in filled.fetchall()}
