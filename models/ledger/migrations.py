"""The steps from each older format. Each runs inside the writer's transaction, so it is whole or undone."""

from collections.abc import Callable

from duckdb import DuckDBPyConnection

_LOAD_ID = "(hash({}, cluster) >> 1)::bigint"
_LOGS = """
    select split_part(name, '/', 3) as cluster, unnest(from_json(value, '[{
        "log_id": "varchar", "source": "varchar", "told": "json", "size": "bigint", "digest": "varchar",
        "lines": "bigint", "has_kernel_lines": "boolean"}]'), recursive := true)
    from landed.meta where starts_with(name, 'cursor/kernel/')"""


def _to_format_2(connection: DuckDBPyConnection) -> None:
    _date_inventories_and_bookings(connection)
    _reject_future_lines(connection)
    _add_loads(connection)


def _date_inventories_and_bookings(connection: DuckDBPyConnection) -> None:
    connection.execute(
        """
        create or replace table landed.inventory_cells as
        select * exclude (source, line),
            lower(if(regexp_full_match(host, '[0-9.]+'), host, split_part(host, '.', 1))) as listed_as,
            null::timestamptz as valid_from, null::boolean as is_unfinished, source, line
        from landed.inventory_cells;

        create or replace table landed.node_records as
        select * exclude (source, line, read_at),
            if(origin = 'list' and coalesce(ended_at, started_at) > read_at, read_at, null) as booked_at,
            null::boolean as is_unfinished, source, line
        from landed.node_records
        left join (select source, max(read_at) as read_at from landed.readings group by all) using (source)"""
    )


def _reject_future_lines(connection: DuckDBPyConnection) -> None:
    """Format 1 kept them, and took their logs to cover all the time until then."""
    connection.execute(
        """
        create or replace temp macro is_future(moment) as moment > now() + interval 26 hours;

        insert into landed.rejects by name
        select distinct cluster, 'kernel' as kind, 'its time is in the future' as reason,
            concat_ws('|', host, occurred_at, message) as text, source, line
        from landed.kernel_lines where is_future(occurred_at);
        delete from landed.kernel_lines where is_future(occurred_at);

        update landed.kernel_edges as edge set seen_at = (
            select max(moment) from (
                select log_id, host, seen_at as moment from landed.kernel_edges
                union all select log_id, host, occurred_at from landed.kernel_lines
            ) as seen
            where seen.log_id = edge.log_id and seen.host = edge.host and not is_future(moment)
        )
        where is_future(seen_at);
        delete from landed.kernel_edges where seen_at is null;

        update landed.coverage as span set ended_at = greatest(started_at, (
            select max(moment) from (
                select source, ended_at as moment from landed.attempts
                union all select source, occurred_at from landed.slurm_node_reports
                union all select source, started_at from landed.slurm_node_events
            ) as seen
            where seen.source = span.source and not is_future(moment)
        ))
        where is_future(ended_at);
        delete from landed.coverage where is_future(started_at);
        drop macro is_future"""
    )


def _add_loads(connection: DuckDBPyConnection) -> None:
    """Each source in each cluster becomes a load, and so does each kernel log, whatever its names."""
    listed = """
        select table_name, if(bool_or(column_name = 'log_id'), 'log_id', 'source') from duckdb_columns()
        where database_name = current_database() and schema_name = 'landed'
        group by all having bool_or(column_name = 'source') and not bool_or(column_name = 'load_id')"""
    tables = connection.sql(listed).fetchall()
    for table, origin in tables:
        connection.execute(
            f"""
            alter table landed.{table} add column load_id bigint;
            alter table landed.{table} alter load_id type bigint using {_LOAD_ID.format(origin)}"""
        )
    for table in ("kernel_lines", "kernel_edges"):
        # A load that is replaced now takes its rows with it.
        connection.execute(f"alter table landed.{table} drop revision")
    origins = " union ".join(
        f"select distinct load_id, cluster, source from landed.{name}" for name, _ in tables
    )
    connection.execute(
        f"""
        insert into landed.loads by name
        with logs as (
            select {_LOAD_ID.format("log_id")} as load_id, 'kernel' as kind, source, cluster, told as options,
                size, digest as content_hash,
                to_json(struct_pack(log_id, lines, has_kernel_lines)) as position
            from ({_LOGS})
        ),
        others as (
            select load_id, cluster, max(source) as source
            from ({origins}) anti join logs using (load_id) group by all
        ),
        last_readings as (
            select source, arg_max(kind, read_at) as last_kind, max(read_at) as loaded_at
            from landed.readings where kind not in ('auto', 'files') group by all
        )
        select * exclude (last_kind)
                replace (coalesce(kind, last_kind) as kind, nullif(cluster, '') as cluster),
            coalesce((
                select list(name) from landed.meta
                where starts_with(name, 'cursor/' || last_kind || '/') and last_kind != 'kernel'
                    and (contains(name, source) or last_kind = 'slurm' and cluster in string_split(name, '/'))
            ), []) as cursors
        from (from logs union all by name from others) left join last_readings using (source)"""
    )


# MIGRATIONS[n] turns the landed tables of format n into those of format n + 1. A new table needs no step.
MIGRATIONS: dict[int, Callable[[DuckDBPyConnection], object]] = {1: _to_format_2}
