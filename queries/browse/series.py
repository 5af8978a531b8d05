"""Totals by cause, for the whole period and for each step of it."""

from datetime import datetime

from gpuledger.queries.job_success import ATTEMPTS
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import HOST_TIME, Row, Scope

_STEPS = "(select unnest($opens) as opens_at, unnest($closes) as closes_at)"


def down_time_by_step(ledger: Ledger, scope: Scope, edges: list[datetime]) -> list[Row]:
    return scope.rows(
        ledger,
        f"""
        select opens_at, closes_at, cause,
            sum(overlap_seconds(started_at, ended_at, opens_at, closes_at)) as amount
        from {HOST_TIME} join {_STEPS} on started_at < closes_at and ended_at > opens_at
        where state = 'down' group by all order by all
        """,
        opens=edges[:-1],
        closes=edges[1:],
    )


def failed_attempts_by_step(ledger: Ledger, scope: Scope, edges: list[datetime]) -> list[Row]:
    return scope.rows(
        ledger,
        f"""
        select opens_at, closes_at, cause, count(*) as amount
        from (from {ATTEMPTS} where outcome = 'failed')
        asof join {_STEPS} on coalesce(ended_at, started_at, submitted_at) >= opens_at
        group by all order by all
        """,
        opens=edges[:-1],
        closes=edges[1:],
    )
