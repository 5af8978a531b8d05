"""A window: the keys, each with the moment from which it is derived again. All else is sealed."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from gpuledger.queries.build.steps import Bound

# The columns that are no part of the key. A step may leave input before `read_from` unread.
_MOMENTS = ("since", "sealed_until", "read_from")


@dataclass(frozen=True)
class Window:
    table: str
    key: tuple[str, ...]
    # The earliest `since`, in microseconds. As a constant it reaches the scan, which skips older blocks.
    earliest: int | None
    # Equal windows share their temporary tables.
    digest: str

    @classmethod
    def of(cls, connection: DuckDBPyConnection, table: str) -> "Window | None":
        """None if it is empty."""
        columns = connection.sql(f"from {table}").columns
        since = "epoch_us(min(since))" if "since" in columns else "null"
        [(digest, earliest)] = connection.sql(
            f"select sum(hash(each)), {since} from {table} as each"
        ).fetchall()
        key = tuple(name for name in columns if name not in _MOMENTS)
        return None if digest is None else cls(table, key, earliest, f"{key}{digest}")

    def part(self, source: str, bound: Bound) -> str:
        """The rows of `source` inside the window. A row that has no time is inside."""
        tests = [same_key(bound.key)]
        rows = f"from {source}"
        if bound.time:
            back = bound.look_back_seconds * 1_000_000
            rows += (
                f" where {bound.time} is null or {bound.time} >= make_timestamptz({self.earliest} - {back})"
            )
            rows = f"select *, epoch_us({bound.time}) as bound_time {rows}"
            tests.append(f"coalesce(own.bound_time, {2**62}) >= part.bound_since - {back}")
        since = ", epoch_us(min(since)) as bound_since" if bound.time else ""
        keys = f"select {', '.join(bound.key)}{since} from {self.table} group by all"
        columns = "own.* exclude (bound_time)" if bound.time else "own.*"
        return f"select {columns} from ({rows}) as own join ({keys}) as part on {' and '.join(tests)}"


def same_key(key: tuple[str, ...], left: str = "own", right: str = "part") -> str:
    return " and ".join(f"{left}.{name} is not distinct from {right}.{name}" for name in key)
