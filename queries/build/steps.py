"""The steps of derivation, and their order.

    landed.X  ->  fact_X                        clusters and hosts resolved
    staging/SOURCE/NAME.sql  ->  SOURCE_NAME    one source's own steps; temporary
    all_X                                       fact_X, and every staged table that is named X
    due_X                                       the part of a large input that is to be derived
    intermediate/NAME.sql  ->  NAME             shared steps; temporary
    derived/NAME.sql  ->  NAME                  published

Each file is one SELECT. The order follows from the tables that each one reads.
"""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from gpuledger.models.ledger.tables.common import TABLES as COMMON_TABLES
from gpuledger.models.ledger.tables.table import Table
from gpuledger.queries.build.rule_tables import RULE_TABLES

SQL_FOLDER = Path(__file__).parents[1] / "sql"
PUBLISHED = "table"
TEMPORARY = "temp table"
VIEW = "temp view"

# The large inputs, and the unit in which each can be derived in parts.
DUE = {
    "due_attempts": ("all_attempts", "jobs"),
    "due_steps": ("all_steps", "jobs"),
    "due_pods": ("pods", "jobs"),
    "due_kernel_lines": ("fact_kernel_lines", "hosts"),
    "due_events": ("all_events", "hosts"),
    "due_judged_events": ("events", "hosts"),
    "due_rollups": ("fact_metric_rollups", "buckets"),
}
# Copying these costs more than working out the few columns that each reader takes.
_VIEWS = {"attempts"}
_READS = re.compile(r"\b(?:from|join)\s+(\w+)")
_OWN_NAMES = re.compile(r"(\w+) as (?:materialized )?\(")
_COMMENT = re.compile(r"--.*")


@dataclass(frozen=True)
class Step:
    kind: str
    sql: str

    @cached_property
    def reads(self) -> set[str]:
        sql = _COMMENT.sub("", self.sql)
        return set(_READS.findall(sql)) - set(_OWN_NAMES.findall(sql))


def all_steps(silent_sources: Set[str] = frozenset()) -> dict[str, Step]:
    staged = {f"{path.parent.name}_{path.stem}": path for path in sorted(SQL_FOLDER.glob("staging/*/*.sql"))}
    steps = {name: Step(TEMPORARY, path.read_text(encoding="utf-8")) for name, path in staged.items()}
    steps |= {name: Step(VIEW, f"from {whole}") for name, (whole, _) in DUE.items()}
    for path in sorted(SQL_FOLDER.glob("derived/*.sql")):
        steps[path.stem] = Step(PUBLISHED, path.read_text(encoding="utf-8"))
    for path in sorted(SQL_FOLDER.glob("intermediate/*.sql")):
        steps[path.stem] = Step(VIEW if path.stem in _VIEWS else TEMPORARY, path.read_text(encoding="utf-8"))
    for name, rules in RULE_TABLES.items():
        steps[name] = Step(PUBLISHED if rules.is_published else TEMPORARY, rules.subjects)
    heard = {name: path for name, path in staged.items() if path.parent.name not in silent_sources}
    for table in COMMON_TABLES:
        fact, parts = f"fact_{table.name}", [name for name, path in heard.items() if path.stem == table.name]
        steps[f"all_{table.name}"] = _united(table, [fact, *parts])
        # What sources stage whole at every update, so that only a comparison shows its news.
        whole = [name for name in parts if DUE.keys().isdisjoint(in_order(steps, [name]))]
        steps[f"restaged_{table.name}"] = _united(table, [f"(from {fact} limit 0)", *whole])
    return steps


def in_order(steps: Mapping[str, Step], targets: Iterable[str]) -> Iterable[str]:
    """The targets and whatever they read, each after its inputs."""
    reads: dict[str, list[str]] = {}
    wanted = list(targets)
    while wanted:
        name = wanted.pop()
        if name not in reads:
            reads[name] = sorted(steps[name].reads & steps.keys() - {name})
            wanted += reads[name]
    return TopologicalSorter(reads).static_order()


def _united(table: Table, parts: list[str]) -> Step:
    union = " union all by name ".join(f"select * from {part}" for part in parts)
    columns = ", ".join(f'"{name}"::{sql_type} as "{name}"' for name, sql_type in table.columns.items())
    return Step(VIEW, f"select {columns} from ({union})")
