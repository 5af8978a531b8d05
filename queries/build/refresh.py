"""Brings the derived tables up to date after an update, with the same result as `derive`.

The same steps run, each on its window alone. What comes out is compared with the rows stored there,
and only the difference is written. That difference, `changed_X`, makes the windows of later steps, so
a change travels as far as it matters and no further.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.ledger.tables import landed_tables
from gpuledger.models.settings import Settings
from gpuledger.queries.build import names
from gpuledger.queries.build.derive import Derivation, derive, naming_step, reading_derived
from gpuledger.queries.build.extents import widen_extents
from gpuledger.queries.build.steps import Bound, united
from gpuledger.queries.build.windows import Window, same_key

# With more changed rows than this, and than a quarter of their tables, a rebuild is quicker.
MANY_CHANGED_ROWS = 200_000
_EMPTY_WINDOW = "select '' as cluster, '' as name, now() as since where false"


def refresh(connection: DuckDBPyConnection, settings: Settings) -> None:
    """The temporary table `changed_X` holds the rows that came to `landed.X` or left it."""
    work = _Refresh(connection, settings)
    changed = _changed_tables(connection)
    if work.is_current() and _are_few(connection, changed):
        with reading_derived(connection):
            facts = names.update_facts(connection, settings, changed)
            if facts is not None:
                work.run(facts)
                return
    derive(connection, settings)


class _Refresh(Derivation):
    def __init__(self, connection: DuckDBPyConnection, settings: Settings) -> None:
        super().__init__(connection, settings)
        # The tables that changed. `diff_X` has the rows, with `is_added`.
        self.changed: set[str] = set()
        self.windows: dict[str, Window | None] = {}
        # By temporary step, the window that it was last made for.
        self.made: dict[str, str] = {}
        self.columns = cache(lambda name: connection.sql(f"from {name}").columns)

    def is_current(self) -> bool:
        return all(schema.read_meta(self.connection, name) == each for name, each in self.versions.items())

    def run(self, changed: set[str]) -> None:
        self.changed = changed
        for name, step in self.steps.items():
            with naming_step(name):
                if step.parts:
                    self._unite(name)
                elif name.endswith("_window"):
                    self._open_window(name)
                elif "extent" in step.head:
                    self._extend(name)
                elif step.is_stored:
                    self._update(name)

    def _unite(self, name: str) -> None:
        self.create(name, {}, "temp view", name)
        parts = self.steps[name].parts
        if changed := [f"diff_{part}" for part in parts if part in self.changed]:
            table = next(table for table in landed_tables() if name == f"all_{table.name}")
            query = united(table, [f"(from {parts[0]} limit 0)", *changed], "is_added")
            self.connection.execute(f"create temp view diff_{name} as {query}")
            self.changed.add(name)

    def _open_window(self, name: str) -> None:
        step, self.windows[name] = self.steps[name], None
        outer = self.windows.get(step.window or "")
        if step.window and not outer:
            return
        inputs = {}
        for each in step.reads:
            prefix, _, table = each.partition("_")
            if prefix == "changed":
                unchanged = f"select *, true as is_added from {table} limit 0"
                inputs[each] = f"from diff_{table}" if table in self.changed else unchanged
            elif each in self.windows and not self.windows[each]:
                inputs[each] = _EMPTY_WINDOW
            else:
                source, bound = table if prefix == "stored" else each, step.bound(each)
                inputs[each] = (
                    outer.part(source, self._bound(bound, outer)) if outer and bound else f"from {source}"
                )
        is_changed = {f"changed_{each}" for each in self.changed} & step.reads
        if outer or is_changed or any(self.windows.get(each) for each in step.reads):
            self.create(name, inputs, "temp table", name)
            self.windows[name] = Window.of(self.connection, name)

    def _update(self, name: str) -> None:
        step = self.steps[name]
        window = self.windows[step.window] if step.window else self._changed_keys(name)
        if window:
            own = Bound(window.key, step.head.get("time"))
            inputs = self._inputs(name, window)
            if carry := step.head.get("carry"):
                inputs["carried"] = _carried(self.table(name), window, own, *carry.split(" to "))
            self._replace(name, window, own, window.part(f"({self.query(name, inputs)})", own))

    def _changed_keys(self, name: str) -> Window | None:
        """The keys under which any input changed. A row that names no host speaks of them all."""
        key, queries = self.steps[name].key, []
        for each in sorted(self.changed.intersection(self._stored_inputs(name))):
            has_key = set(key) <= set(self.columns(each))
            if has_key:
                queries.append(f"select {', '.join(key)} from diff_{each}")
            if "host" in key:
                clusters = f"select cluster from diff_{each} {'where host is null' if has_key else ''}"
                queries.append(f"select cluster, host from host_names where cluster in ({clusters})")
        if not queries:
            return None
        keys = " union all ".join(queries)
        if "host" in key:
            keys = f"select cluster, unnest([host, null]) as host from ({keys})"
        self.connection.execute(f"create temp table {name}_keys as select distinct * from ({keys})")
        return Window.of(self.connection, f"{name}_keys")

    def _is_temporary(self, name: str) -> bool:
        return name in self.steps and not (self.steps[name].is_stored or self.steps[name].parts)

    def _stored_inputs(self, name: str) -> Iterator[str]:
        for each in self.steps[name].reads - {"carried", "sealed"}:
            yield from self._stored_inputs(each) if self._is_temporary(each) else [each]

    def _inputs(self, name: str, window: Window) -> dict[str, str]:
        """Makes the temporary steps that it reads. Returns the window's part of its other inputs."""
        step, inputs = self.steps[name], {"sealed": f"from {window.table}"}
        for each in sorted(step.reads - {"carried", "sealed"}):
            if self._is_temporary(each):
                if self.made.get(each) != window.digest:
                    self.create(each, self._inputs(each, window), "temp table", each)
                    self.made[each] = window.digest
            elif window.table.endswith("_window"):
                if bound := step.bound(each):
                    inputs[each] = window.part(each, self._bound(bound, window))
            elif key := tuple(column for column in window.key if column in self.columns(each)):
                inputs[each] = window.part(each, Bound(key))
        return inputs

    def _bound(self, bound: Bound, window: Window) -> Bound:
        return replace(bound, key=("cluster", *bound.key)) if "cluster" in window.key else bound

    def _extend(self, name: str) -> None:
        step = self.steps[name]
        [source] = step.reads
        if source in self.changed and (update := widen_extents(self, name, source, self.columns(source))):
            window, fresh = update
            self._replace(name, window, Bound(step.key), fresh)

    def _replace(self, name: str, window: Window, own: Bound, fresh: str) -> None:
        """Makes the window's part of a table equal to `fresh`."""
        table, columns = self.table(name), ", ".join(f'"{each}"' for each in self.columns(name))
        stored = window.part(f"(select *, rowid as row_id from {table})", own)
        self.connection.execute(
            f"""
            create temp table changes_{name} as
            with compared as materialized (
                select *, hash({columns}) as row_hash
                from (
                    select *, false as is_added from ({stored})
                    union all by name
                    select *, true as is_added from ({fresh})
                )
            )
            from compared
            semi join (select row_hash from compared group by all having sum(if(is_added, 1, -1)) != 0)
                using (row_hash);
            create temp view diff_{name} as select {columns}, is_added from changes_{name}"""
        )
        [(added, removed)] = self.connection.sql(
            f"select count(*) filter (is_added), count(row_id) from changes_{name}"
        ).fetchall()
        if removed:
            self.connection.execute(f"delete from {table} where rowid in (select row_id from changes_{name})")
        if added:
            self.connection.execute(f"insert into {table} select {columns} from diff_{name} where is_added")
        if added or removed:
            self.changed.add(name)


def _carried(table: str, window: Window, own: Bound, start: str, end: str) -> str:
    """What a step carries over: its own rows that began in the sealed time, cut off where that ends."""
    return f"""
        select own.* replace (least({end}, sealed_until) as {end})
        from ({window.part(table, own)}) as own
        join {window.table} as part on {same_key(window.key)}
        where {start} < sealed_until"""


def _changed_tables(connection: DuckDBPyConnection) -> list[str]:
    listed = connection.sql("select table_name from duckdb_tables() where temporary").fetchall()
    return [table.name for table in landed_tables() if (f"changed_{table.name}",) in listed]


def _are_few(connection: DuckDBPyConnection, changed: list[str]) -> bool:
    rows, landed = (
        sum(connection.sql(f"select count(*) from {prefix}{name}").fetchall()[0][0] for name in changed)
        for prefix in ("changed_", "landed.")
    )
    return bool(rows <= max(MANY_CHANGED_ROWS, landed / 4))
