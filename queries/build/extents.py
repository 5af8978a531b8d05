"""Updates a table of first and last moments without reading the past."""

from gpuledger.queries.build.derive import Derivation
from gpuledger.queries.build.steps import Bound
from gpuledger.queries.build.windows import Window, same_key


def widen_extents(work: Derivation, name: str, source: str, columns: list[str]) -> tuple[Window, str] | None:
    """The keys that changed, and a query of their rows.

    `first_at` and `last_at` only widen, unless a row that set one has gone. Only then is `source` searched.
    """
    key, table = work.steps[name].key, work.table(name)
    listed, own = ", ".join(key), Bound(key)
    added, removed = (
        work.query(name, {source: f"from diff_{source} where is_added = {side}"}) for side in (True, False)
    )
    work.connection.execute(
        f"""
        create or replace temp table added as {added};
        create or replace temp table shrunk as
        select own.{", own.".join(key)}
        from ({removed}) as own
        left join {table} as stored on {same_key(key, right="stored")}
        left join added on {same_key(key, right="added")}
        where ((own.first_at > stored.first_at or added.first_at <= own.first_at)
            and (own.last_at < stored.last_at or added.last_at >= own.last_at)) is not true;
        create or replace temp table touched as select {listed} from added union from shrunk"""
    )
    if not (touched := Window.of(work.connection, "touched")):
        return None
    fresh = f"""
        select {listed}, min(first_at) as first_at, max(last_at) as last_at
        from (({touched.part(table, own)}) union all by name from added) as own
        anti join shrunk as part on {same_key(key)}
        group by all"""
    if shrunk := Window.of(work.connection, "shrunk"):
        rows = shrunk.part(source, Bound(tuple(each for each in key if each in columns)))
        searched = shrunk.part(f"({work.query(name, {source: rows})})", own)
        fresh += f" union all by name ({searched})"
    return touched, fresh
