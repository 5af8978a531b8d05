"""Merges new rows into a landed table.

`landed.X` has the best row of each key. `copies.X` has the best row of each other load, to take its
place when its load is taken back. New rows wait in `incoming_X`, which ends up as `changed_X`: the rows
that left `landed.X`, and with `is_added` those that entered it.
"""

from collections.abc import Iterable, Sequence

import polars as pl
from duckdb import DuckDBPyConnection

from gpuledger.models.ledger.frames import execute_on
from gpuledger.models.ledger.tables.bookkeeping import READINGS
from gpuledger.models.ledger.tables.table import TIME, Table

# A statement for each of many small frames would dominate the time.
ROWS_PER_INSERT = 50_000
# A file that is written anew every few minutes would otherwise leave a copy of each row each time.
ROWS_PER_KEY_AND_SOURCE = 2
_LANDED, _COPIES, _INCOMING = range(3)


def stage(connection: DuckDBPyConnection, table: Table, frames: Iterable[pl.DataFrame]) -> None:
    """Add to `incoming_X`. The frames have the table's columns and `load_id`."""
    incoming = f"incoming_{table.name}"
    connection.execute(f"create temp table if not exists {incoming} ({table.definition}, is_added boolean)")
    waiting: list[pl.DataFrame] = []
    rows = 0
    for frame in frames:
        waiting.append(frame)
        if (rows := rows + len(frame)) >= ROWS_PER_INSERT:
            execute_on(connection, f"insert into {incoming} select *, true from frame", pl.concat(waiting))
            waiting, rows = [], 0
    if waiting:
        execute_on(connection, f"insert into {incoming} select *, true from frame", pl.concat(waiting))


def stored(table: Table) -> str:
    """A subquery of the table's landed rows and their copies."""
    return f"(from landed.{table.name} union all from copies.{table.name})"


def same(columns: Iterable[str]) -> str:
    """The condition that `old` and `new` agree in these columns."""
    return " and ".join(f'old."{name}" is not distinct from new."{name}"' for name in columns)


def merge(connection: DuckDBPyConnection, table: Table, removals: Sequence[str] = ()) -> bool:
    """Whether `landed.X` changed, apart from the loads that its rows belong to.

    A stored row `old` goes if it meets any of `removals`.
    """
    incoming, landed, copies = f"incoming_{table.name}", f"landed.{table.name}", f"copies.{table.name}"
    if removals:
        found = " union ".join(_stored_rows(table, removal) for removal in removals)
        # Their keys join the search, so that copies take their places.
        connection.execute(
            f"""
            create or replace temp table removed as {found};
            insert into {incoming} select * exclude (place, row_id), false from removed"""
        )
    connection.execute(f"create or replace temp table moves as {_moves(connection, table, bool(removals))}")
    moves = connection.sql("select distinct place, goes_to from moves").fetchall()
    leave, enter = {place for place, _ in moves}, {place for _, place in moves}
    rows = "select * exclude (place, row_id, goes_to)"
    leaving = "rowid in (select row_id from moves where place = {})".format
    statements = [
        (_LANDED in leave, f"delete from {landed} where {leaving(_LANDED)}"),
        (_COPIES in leave, f"delete from {copies} where {leaving(_COPIES)}"),
        (_COPIES in enter, f"insert into {copies} {rows} from moves where goes_to = {_COPIES}"),
        (
            _INCOMING in leave or removals,
            f"delete from {incoming} where not is_added or {leaving(_INCOMING)}",
        ),
        (_LANDED in enter, f"insert into {incoming} {rows}, true from moves where goes_to = {_LANDED}"),
        (True, f"insert into {landed} select * exclude (is_added) from {incoming}"),
        (_LANDED in leave, f"insert into {incoming} {rows}, false from moves where place = {_LANDED}"),
        (removals, f"delete from {incoming} where rowid in ({_pairs(table)})"),
        (True, f"drop table moves; drop table if exists changed_{table.name}"),
    ]
    connection.execute(";".join(statement for is_needed, statement in statements if is_needed))
    has_changed = bool(connection.sql(f"select 1 from {incoming} limit 1").fetchall())
    renaming = f"alter table {incoming} drop load_id; alter table {incoming} rename to changed_{table.name}"
    connection.execute(renaming if has_changed else f"drop table {incoming}")
    return has_changed


def _moves(connection: DuckDBPyConnection, table: Table, has_removals: bool) -> str:
    """A query of the rows that must leave their `place`, and where each `goes_to`, if anywhere."""
    incoming = f"incoming_{table.name}"
    key = _quoted(("cluster", *table.key))
    others = [f'"{name}"' for name in table.columns if name not in ("cluster", *table.key)]
    emptiness = " + ".join(f"({name} is null)::int" for name in others)
    # A value that was cut short is less than the whole one, be it text or a number.
    values = [f'"{name}" desc' for name in table.fields if name not in table.key]
    best_first = ", ".join([*table.newest_first, emptiness, *values, "source", "line", "place", "load_id"])
    bounds, same_key = _search(connection, table)
    shares_key = f"{bounds} and exists (from {incoming} as new where {same_key})"
    # Only the latest reading of a source matters.
    kept = 1 if table is READINGS else ROWS_PER_KEY_AND_SOURCE
    return f"""
        with stored as materialized ({_stored_rows(table, shares_key)}),
        contested as (
            select {key} from stored
            union all
            select {key} from {incoming} group by all having count(*) > 1
        ),
        rivals as (
            from stored {"anti join removed using (place, row_id)" if has_removals else ""}
            union all
            select * exclude (is_added), {_INCOMING}, new.rowid
            from {incoming} as new semi join contested as old on {same_key}
            where is_added
        ),
        ranked as (
            select *, row_number() over (partition by {key} order by {best_first}) as standing from rivals
        ),
        by_load as (
            select *, standing = min(standing) over (partition by {key}, load_id) as is_best from ranked
        ),
        judged as (
            select * exclude (standing, is_best),
                case when standing = 1 then {_LANDED}
                    when is_best and sum(is_best::int) over of_source <= {kept} then {_COPIES}
                end as goes_to
            from by_load
            window of_source as (partition by {key}, source order by standing)
        )
        from judged
        where goes_to is distinct from if(place = {_INCOMING}, {_LANDED}, place)
        {"union all select *, null from removed" if has_removals else ""}"""


def _search(connection: DuckDBPyConnection, table: Table) -> tuple[str, str]:
    """Bounds on the keys of `old` that let DuckDB skip the past, and the condition that `new` has its key."""
    key = ("cluster", *table.key)
    ordered = [name for name in key if table.columns[name] == TIME or name == "line"]
    terms = [f'count(*) = count("{name}")' for name in key]
    terms += [f'[min("{name}")::varchar, max("{name}")::varchar]' for name in ordered]
    [found] = connection.sql(f"select {', '.join(terms)} from incoming_{table.name}").fetchall()
    filled = [name for name, is_filled in zip(key, found, strict=False) if is_filled]
    # One old key, such as that of a counter that never changed, widens the span but not the set.
    bounds = [
        f"""old."{name}" between '{least}' and '{most}'
            and old."{name}" in (select "{name}" from incoming_{table.name})"""
        for name, (least, most) in zip(ordered, found[len(key) :], strict=True)
        if name in filled and least
    ]
    # DuckDB pushes a join's keys into the scan only where they are compared with `=`.
    same_key = " and ".join(
        f'old."{name}" = new."{name}"' if name in filled else same([name]) for name in key
    )
    return " and ".join(bounds) or "true", same_key


def _stored_rows(table: Table, condition: str) -> str:
    """Finding them first spares the past from having all its columns read."""
    rows = (
        f"""select *, {place} as place, rowid as row_id from {schema}.{table.name}
            where rowid in (select rowid from {schema}.{table.name} as old where {condition})"""
        for place, schema in ((_LANDED, "landed"), (_COPIES, "copies"))
    )
    return f"({' union all '.join(rows)})"


def _pairs(table: Table) -> str:
    """A query of the changes that cancel out: a row left, and the same came from another load."""
    return f"""
        select rowid from incoming_{table.name}
        qualify count(*) over (partition by {_quoted(table.columns)}) = 2"""


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
