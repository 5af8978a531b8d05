"""Rebuilds every derived table from the landed facts.

    landed.X  ->  fact_X                        clusters and hosts resolved
    staging/SOURCE/NAME.sql  ->  SOURCE_NAME    one source's own steps; temporary
    all_X                                       fact_X, and every staged table that is named X
    intermediate/NAME.sql  ->  NAME             shared steps; temporary
    derived/NAME.sql  ->  NAME                  published

Each file is one SELECT. The order follows from the tables that each one reads.
"""

import re
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from duckdb import DuckDBPyConnection

from gpuledger.models import schema
from gpuledger.models.catalog import Catalog
from gpuledger.models.settings import Settings
from gpuledger.models.tables import landed_tables
from gpuledger.models.tables.common import TABLES as COMMON_TABLES
from gpuledger.queries.edition import code_edition, rules_edition
from gpuledger.queries.facts import create_facts, create_table
from gpuledger.queries.rule_tables import RULE_TABLES

Stage = Callable[[DuckDBPyConnection, Settings], None]
SQL_FOLDER = Path(__file__).parent
_READS = re.compile(r"\b(?:from|join)\s+(\w+)")
_OWN_NAMES = re.compile(r"(\w+) as (?:materialized )?\(")
_COMMENT = re.compile(r"--.*")


@dataclass(frozen=True)
class Step:
    kind: str
    sql: str

    @property
    def reads(self) -> set[str]:
        sql = _COMMENT.sub("", self.sql)
        return set(_READS.findall(sql)) - set(_OWN_NAMES.findall(sql))


def derive(connection: DuckDBPyConnection, settings: Settings, resolve: Stage = create_facts) -> None:
    """`resolve` creates `host_names` and the `fact_` views."""
    connection.execute((SQL_FOLDER / "macros.sql").read_text(encoding="utf-8"))
    _drop_derived(connection)
    resolve(connection, settings)
    catalog = Catalog(settings)
    steps = _steps(_silent_sources(connection))
    for name in _in_order(steps):
        try:
            if name in RULE_TABLES:
                create_table(connection, name, RULE_TABLES[name].compute(connection, catalog))
            else:
                connection.execute(f"create or replace {steps[name].kind} {name} as {steps[name].sql}")
        except Exception as error:
            error.add_note(f"while deriving {name}")
            raise
    schema.write_meta(connection, "code_edition", code_edition())
    schema.write_meta(connection, "rules_edition", rules_edition(settings))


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


def _in_order(steps: dict[str, Step]) -> Iterable[str]:
    """The published tables and whatever they read, each after its inputs."""
    reads: dict[str, list[str]] = {}
    wanted = [name for name, step in steps.items() if step.kind == "table" and name not in RULE_TABLES]
    while wanted:
        name = wanted.pop()
        if name not in reads:
            reads[name] = sorted(steps[name].reads & steps.keys() - {name})
            wanted += reads[name]
    return TopologicalSorter(reads).static_order()


def _steps(silent_sources: Set[str] = frozenset()) -> dict[str, Step]:
    staged = {f"{path.parent.name}_{path.stem}": path for path in sorted(SQL_FOLDER.glob("staging/*/*.sql"))}
    steps = {name: Step("temp table", path.read_text(encoding="utf-8")) for name, path in staged.items()}
    heard = {name: path for name, path in staged.items() if path.parent.name not in silent_sources}
    for table in COMMON_TABLES:
        parts = [f"fact_{table.name}", *(name for name, path in heard.items() if path.stem == table.name)]
        union = " union all by name ".join(f"select * from {part}" for part in parts)
        columns = ", ".join(f'"{name}"::{sql_type} as "{name}"' for name, sql_type in table.columns.items())
        steps[f"all_{table.name}"] = Step("temp view", f"select {columns} from ({union})")
    for path in sorted(SQL_FOLDER.glob("derived/*.sql")):
        steps[path.stem] = Step("table", path.read_text(encoding="utf-8"))
    for path in sorted(SQL_FOLDER.glob("intermediate/*.sql")):
        steps[path.stem] = Step("temp table", path.read_text(encoding="utf-8"))
    return steps | {name: Step("table", table.subjects) for name, table in RULE_TABLES.items()}
