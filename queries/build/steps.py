"""The steps of derivation: what each file's head says, what it reads, and their order.

    landed.X  ->  fact_X                        clusters and hosts resolved
    staging/SOURCE/NAME.sql  ->  SOURCE_NAME    one source's own steps
    all_X                                       fact_X, and every staged table that is named X
    intermediate/NAME.sql  ->  NAME             shared steps
    derived/NAME.sql  ->  NAME                  what readers see
    windows/NAME.sql  ->  NAME_window           which rows an update derives again

Each file is one SELECT. docs/architecture.md explains the head.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import duckdb

from gpuledger.models.ledger.tables.common import TABLES as COMMON_TABLES
from gpuledger.models.ledger.tables.table import Table
from gpuledger.queries.build.rule_tables import RULE_TABLES

SQL_FOLDER = Path(__file__).parents[1] / "sql"
_PROPERTY = re.compile(
    r"^-- (key|window|extent|time|carry|retained|inline|reads \w+): (.*(?:\n--     .*)*)", re.MULTILINE
)
_BOUND = re.compile(r"(?:by (?P<key>[\w, ]+?)(?:; |$))?(?:since (?P<time>.+?)(?:; back (?P<back>\d+))?)?")


@dataclass(frozen=True)
class Bound:
    """The part of an input that a window needs."""

    key: tuple[str, ...]
    time: str | None = None
    look_back_seconds: int = 0


@dataclass(frozen=True)
class Step:
    sql: str
    reads: frozenset[str]
    is_public: bool = False
    # What an `all_` view unites.
    parts: tuple[str, ...] = ()
    head: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_stored(self) -> bool:
        return self.is_public or not self.head.keys().isdisjoint(("key", "window", "extent"))

    @property
    def key(self) -> tuple[str, ...]:
        return _names(self.head.get("key") or self.head.get("extent"))

    @property
    def window(self) -> str | None:
        return f"{self.head['window']}_window" if "window" in self.head else None

    def bound(self, source: str) -> Bound | None:
        if (text := self.head.get(f"reads {source}")) is None:
            return None
        if not (said := _BOUND.fullmatch(text)):
            raise ValueError(f"Cannot read the head of a step: {text}")
        return Bound(_names(said["key"]), said["time"], int(said["back"] or 0))

    @property
    def needs(self) -> set[str]:
        """What must be up to date first. `stored_X` is X as the last update left it."""
        return {name.removeprefix("changed_") for name in self.reads} | {self.window or ""}


def all_steps(silent_sources: Set[str] = frozenset()) -> dict[str, Step]:
    """The steps of a silent source are left out, unless another step reads them."""
    steps = dict(_written_steps())
    staged = sorted(SQL_FOLDER.glob("staging/*/*.sql"))
    heard = {
        f"{path.parent.name}_{path.stem}": path.stem
        for path in staged
        if path.parent.name not in silent_sources
    }
    for table in COMMON_TABLES:
        parts = (f"fact_{table.name}", *(name for name, stem in heard.items() if stem == table.name))
        steps[f"all_{table.name}"] = Step(united(table, parts), frozenset(parts), parts=parts)
    wanted = in_order(steps, (name for name, step in steps.items() if step.is_public))
    return {name: steps[name] for name in wanted}


def in_order(steps: Mapping[str, Step], targets: Iterable[str]) -> list[str]:
    """The targets and whatever they need, each after its inputs."""
    needs: dict[str, list[str]] = {}
    wanted = list(targets)
    while wanted:
        name = wanted.pop()
        if name not in needs:
            needs[name] = sorted(steps[name].needs & steps.keys())
            wanted += needs[name]
    return list(TopologicalSorter(needs).static_order())


def united(table: Table, parts: Iterable[str], *more_columns: str) -> str:
    union = " union all by name ".join(f"select * from {part}" for part in parts)
    columns = (f'"{name}"::{sql_type} as "{name}"' for name, sql_type in table.columns.items())
    return f"select {', '.join((*columns, *more_columns))} from ({union})"


@cache
def _written_steps() -> dict[str, Step]:
    names = {
        "staging/*": "{folder}_{stem}",
        "intermediate": "{stem}",
        "derived": "{stem}",
        "windows": "{stem}_window",
    }
    written = {name: (rules.subjects, rules.is_public) for name, rules in RULE_TABLES.items()}
    for folder, name in names.items():
        for path in sorted(SQL_FOLDER.glob(f"{folder}/*.sql")):
            sql = path.read_text(encoding="utf-8")
            written[name.format(folder=path.parent.name, stem=path.stem)] = sql, folder == "derived"
    reads = _tables_in([sql for sql, _ in written.values()])
    return {
        name: Step(sql, tables, is_public, head=_head_of(sql))
        for (name, (sql, is_public)), tables in zip(written.items(), reads, strict=True)
    }


def _head_of(sql: str) -> dict[str, str]:
    return {key: re.sub(r"\n--\s+", " ", value) for key, value in _PROPERTY.findall(sql)}


def _names(listed: str | None) -> tuple[str, ...]:
    return tuple(listed.split(", ")) if listed else ()


def _tables_in(queries: list[str]) -> Iterator[frozenset[str]]:
    """For each query, the tables that it reads and does not define itself."""
    parsing = """
        select sql, tree ->> 'error_message', tree ->> '$..table_name', tree ->> '$..cte_map.map[*].key'
        from (select sql, json_serialize_sql(sql, skip_empty := true) as tree from unnest(?) as _ (sql))"""
    with duckdb.connect(config={"threads": 1}) as connection:
        parsed = connection.execute(parsing, [queries]).fetchall()
    for sql, error, tables, own_names in parsed:
        if error:
            raise ValueError(f"{error} in: {sql}")
        yield frozenset(tables) - {*own_names}
