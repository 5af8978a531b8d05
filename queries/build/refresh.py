"""Brings the derived tables up to date after a small update, with the same result as `derive`.

The same steps run, but the `due_` inputs hold only the jobs, hosts and buckets that the news can
affect, and the tables that grow with those inputs have only those rows replaced. What is due follows
from the news itself, and from the `_marks` tables: fingerprints of what those rows rest on.
"""

from duckdb import DuckDBPyConnection

from gpuledger.models.ledger import schema
from gpuledger.models.settings import Settings
from gpuledger.queries.build.derive import Derivation, derive
from gpuledger.queries.build.edition import editions
from gpuledger.queries.build.facts import create_views, has_same_names, landed_rows
from gpuledger.queries.build.retention.horizons import stored_horizons
from gpuledger.queries.build.steps import DUE, PUBLISHED, SQL_FOLDER, Step, in_order

# With more news than this, and than a quarter of the tables that it goes to, starting afresh is quicker.
MUCH_NEWS_ROWS = 200_000

_IS_DUE = {
    # The test of one column reaches the scan, which then skips the other columns.
    "jobs": """own.job_id in (select job_id from due_jobs)
        and exists (from due_jobs as due where due.cluster = own.cluster and due.job_id = own.job_id)""",
    "hosts": """exists (
        from due_hosts as due where due.cluster = own.cluster and due.host is not distinct from own.host)""",
    "buckets": "own.bucket_at in (from due_buckets)",
    # These tables are derived before `jobs`, which therefore still has the old ids.
    "attempts": """own.attempt_id in (
        select attempt_id from jobs semi join due_jobs using (cluster, job_id)
        union all select attempt_id from attempts)""",
}
# The published tables that are derived in parts, and their unit.
IN_PARTS = {
    **dict.fromkeys(("jobs", "placements", "steps"), "jobs"),
    **dict.fromkeys(("verdicts", "xid_strikes"), "attempts"),
    **dict.fromkeys(("events", "incidents"), "hosts"),
    "telemetry": "buckets",
}
# In this order, each table of marks makes more due, by the file of that name in due/.
_MARKS = {
    "job_marks": "jobs_by_name",
    "event_marks": "hosts",
    "host_marks": "jobs_by_host",
    "gpu_marks": "jobs_by_host",
}


class _Refresh(Derivation):
    def make(self, name: str, step: Step) -> None:
        if name in DUE:
            whole, unit = DUE[name]
            self.connection.execute(
                f"create or replace temp table {name} as from {whole} as own where {_IS_DUE[unit]}"
            )
        elif name in IN_PARTS:
            self.connection.execute(f"create or replace temp table part as {step.sql}")
            self.connection.execute(f"delete from {name} as own where {_IS_DUE[IN_PARTS[name]]}")
            self.connection.execute(f"insert into {name} from part")
        elif name in _MARKS:
            self._compare_marks(name, step)
        else:
            super().make(name, step)

    def widen(self, how: str, **parameters: object) -> None:
        sql = (SQL_FOLDER / "due" / f"{how}.sql").read_text(encoding="utf-8")
        self.connection.execute(sql, parameters or None)

    def follow(self, marks: str) -> None:
        self.run([marks])
        before = self._due_jobs()
        self.widen(_MARKS[marks])
        if self._due_jobs() > before:
            self._forget_work_on_jobs()

    def _compare_marks(self, name: str, step: Step) -> None:
        self.connection.execute(f"create or replace temp table marks as {step.sql}")
        self.connection.execute(
            f"""
            create or replace temp table moved_marks as
            select *, true as is_new from marks anti join {name} using (mark)
            union all
            select *, false from {name} anti join marks using (mark)"""
        )
        self.connection.execute(f"delete from {name} where mark in (select mark from moved_marks)")
        self.connection.execute(f"insert into {name} select * exclude (is_new) from moved_marks where is_new")

    def _due_jobs(self) -> int:
        return int(self.connection.sql("select count(*) from due_jobs").fetchall()[0][0])

    def _forget_work_on_jobs(self) -> None:
        """What is published so far rests only on marks that have been followed, and stands."""
        stale = {name for name, (_, unit) in DUE.items() if unit == "jobs"}
        for name in in_order(self.steps, self.done):
            if self.steps[name].kind != PUBLISHED and self.steps[name].reads & stale:
                stale.add(name)
        self.done -= stale


def refresh(connection: DuckDBPyConnection, settings: Settings) -> None:
    """`changed_X` holds the rows that left or entered `landed.X`. Nothing else changed."""
    is_current = all(schema.read_meta(connection, name) == each for name, each in editions(settings).items())
    news = _news_tables(connection)
    if not (is_current and _is_little(connection, news) and has_same_names(connection, settings)):
        for name in news:
            connection.execute(f"drop table changed_{name}")
        derive(connection, settings)
        return
    create_views(connection, "fact_", landed_rows)
    create_views(
        connection,
        "news_",
        lambda name: f"changed_{name}" if name in news else f"(from landed.{name} limit 0)",
    )
    work = _Refresh(connection, settings)
    work.widen("news")
    if horizon := stored_horizons(connection).history:
        work.run(["all_attempts"])
        work.widen("hidden", horizon=horizon)
        connection.execute("insert into due_hosts select cluster, host from host_numbers")
    for marks in _MARKS:
        work.follow(marks)
    work.finish()


def _news_tables(connection: DuckDBPyConnection) -> list[str]:
    listed = "select table_name from duckdb_tables() where temporary and starts_with(table_name, 'changed_')"
    return [name.removeprefix("changed_") for (name,) in connection.sql(listed).fetchall()]


def _is_little(connection: DuckDBPyConnection, news: list[str]) -> bool:
    """No news at all is a request to rebuild."""
    if not news:
        return False
    new, landed = (
        sum(connection.sql(f"select count(*) from {prefix}{name}").fetchall()[0][0] for name in news)
        for prefix in ("changed_", "landed.")
    )
    return bool(new <= max(MUCH_NEWS_ROWS, landed / 4))
