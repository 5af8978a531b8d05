"""Which hosts and which time an analysis is about, and how it is split."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from typing import Any, Literal

import polars as pl

from gpuledger.models.errors import Refusal
from gpuledger.models.settings.advice import AdviceSettings
from gpuledger.queries.ledger import Ledger

Split = Literal["cluster", "pool", "model", "driver", "rack"]
# On Kubernetes, a namespace is an account and a queue is a partition.
Team = Literal["user", "account", "partition"]
TEAMS: tuple[Team, ...] = ("user", "account", "partition")
Row = dict[str, Any]
EVERYTHING = "all"

# SQL fragments over the parameters of a Scope.
IN_FLEET = "($cluster::varchar is null or cluster = $cluster) and ($pool::varchar is null or pool = $pool)"
# In a ledger with no GPU at all, leaving hosts out would only silence every report and alert.
GPU_ONLY = "($is_gpu_only and exists (from host_spans where is_in_fleet and gpus is distinct from 0))"
COUNTED_HOSTS = f"{IN_FLEET} and not ({GPU_ONLY} and gpus is not distinct from 0)"
IN_TEAM = " and ".join(
    f"""(${kind}::varchar is null or coalesce("{kind}", 'unknown') = ${kind})""" for kind in TEAMS
)
SINCE = "coalesce($since::timestamptz, distant_past())"
UNTIL = "coalesce($until::timestamptz, distant_future())"
# Host time cut to the period. An open end of the period is that of each cluster's own data.
HOST_TIME = f"""(
    select * exclude (opens_at, closes_at) replace (opens_at as started_at, closes_at as ended_at),
        seconds_between(opens_at, closes_at) as seconds
    from (
        select
            host_time.*, gpus, pool, model, rack, domain,
            greatest(started_at, valid_from, coalesce($since::timestamptz, first_at, distant_future()))
                as opens_at,
            least(ended_at, valid_to, coalesce($until::timestamptz, last_at, distant_past())) as closes_at
        from host_time join host_spans using (cluster, host) join clusters using (cluster)
        where {COUNTED_HOSTS} and opens_at < closes_at
            -- Implied, but tested before the joins.
            and ended_at > {SINCE} and started_at < {UNTIL}
    )
)"""


@dataclass(frozen=True)
class Scope:
    """The hosts and the period. `since` is included and `until` is not, so that adjacent periods add up."""

    cluster: str | None = None
    pool: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    # Leaves out the hosts that were known to have no GPU at the time, and the jobs that ran only on them.
    # What acts on hosts, such as the exclusion list and the gate, never goes by it.
    is_gpu_only: bool = True
    user: str | None = None
    account: str | None = None
    partition: str | None = None

    @property
    def team(self) -> str:
        """Whose jobs it is about, as in "account vision". Empty for everyone's."""
        return ", ".join(f"{kind} {name}" for kind in TEAMS if (name := getattr(self, kind)) is not None)

    # What lost work is reckoned with.
    checkpoint_seconds: float = AdviceSettings().checkpoint_every.total_seconds()
    restart_seconds: float = AdviceSettings().restart.total_seconds()

    def rows(self, ledger: Ledger, sql: str, **parameters: Any) -> list[Row]:
        return self.frame(ledger, sql, **parameters).to_dicts()

    def frame(self, ledger: Ledger, sql: str, **parameters: Any) -> pl.DataFrame:
        if self.team and COUNTED_HOSTS in sql:
            raise Refusal(f"Hosts are shared, so this figure cannot be given for {self.team} alone.")
        return ledger.frame(sql, **asdict(self), **parameters)

    def with_checkpoints(self, site: AdviceSettings) -> "Scope":
        every, restart = site.checkpoint_every.total_seconds(), site.restart.total_seconds()
        return replace(self, checkpoint_seconds=every, restart_seconds=restart)


def in_period(column: str) -> str:
    return f"{column} >= {SINCE} and {column} < {UNTIL}"


def as_it_was(moment: str) -> str:
    """The condition that picks, of the joined `host_spans`, the one that held at a moment."""
    return f"{moment} >= valid_from and {moment} < valid_to"


def group_of(by: Split | Team | None) -> str:
    """SQL for a row's group. What is not known is a group of its own."""
    columns: dict[str, str] = {
        "cluster": "cluster",
        "pool": "pool",
        "model": "model",
        "driver": "driver_version",
        "rack": "rack",
        **{kind: f'"{kind}"' for kind in TEAMS},
    }
    return f"coalesce({columns[by]}, 'unknown')" if by else f"'{EVERYTHING}'"


def by_group(rows: Iterable[Row], key: str = "group") -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def data_span(ledger: Ledger, scope: Scope) -> tuple[datetime | None, datetime | None]:
    """The period, with open ends set to the oldest and the newest data."""
    (span,) = scope.rows(
        ledger,
        """
        select min(first_at) as first_at, max(last_at) as last_at from clusters
        where cluster in (select cluster from host_spans where $pool::varchar is null or pool = $pool)
            and ($cluster::varchar is null or cluster = $cluster)
        """,
    )
    return scope.since or span["first_at"], scope.until or span["last_at"]


def cluster_spans(ledger: Ledger, scope: Scope) -> dict[str, tuple[datetime, datetime]]:
    """The oldest and the newest data of each cluster that has any, whatever the period."""
    rows = scope.rows(
        ledger,
        f"""
        select cluster, first_at, last_at from clusters
        where last_at is not null and cluster in (select cluster from host_spans where {IN_FLEET})
        order by all
        """,
    )
    return {row["cluster"]: (row["first_at"], row["last_at"]) for row in rows}


def check_scope(ledger: Ledger, scope: Scope) -> None:
    """Refuse an unknown cluster or pool, whose empty result would look like a quiet fleet."""
    for kind, name, table in (("cluster", scope.cluster, "clusters"), ("pool", scope.pool, "host_spans")):
        known = [
            row[kind] for row in ledger.rows(f"select distinct {kind} from {table} order by all") if row[kind]
        ]
        if name is not None and name not in known:
            raise Refusal(f"The ledger has no {kind} {name!r}. It has: {', '.join(known) or 'none'}.")
    for kind in TEAMS:
        if (name := getattr(scope, kind)) is not None and name not in (known := team_names(ledger, kind)):
            alike = get_close_matches(name, known, cutoff=0.5)
            hint = (
                f"Did you mean {' or '.join(alike)}?"
                if alike
                else f"`gpuledger jobs --by {kind}` lists them."
            )
            raise Refusal(f"The ledger has no job of {kind} {name!r}. {hint}")
    if scope.since and scope.until and scope.since >= scope.until:
        raise Refusal("The period ends before it starts. Give a --from that is earlier than --to.")


def team_names(ledger: Ledger, kind: Team, cluster: str | None = None) -> list[str]:
    sql = f"select distinct {group_of(kind)} as name from jobs where {IN_FLEET} order by all"
    return [row["name"] for row in Scope(cluster).rows(ledger, sql)]


def hosts_left_out(ledger: Ledger, scope: Scope) -> set[tuple[str, str]]:
    """The cluster and name of each host that does not count, for having no GPU at the period's end."""
    rows = scope.rows(
        ledger,
        f"""
        select cluster, host from host_spans
        where {IN_FLEET} and {GPU_ONLY} and is_in_fleet and gpus = 0
            and valid_from < {UNTIL} and valid_to >= {UNTIL}
        """,
    )
    return {(row["cluster"], row["host"]) for row in rows}


def has_hosts_without_gpus(ledger: Ledger, scope: Scope) -> bool:
    return bool(scope.rows(ledger, f"from host_spans where {IN_FLEET} and gpus = 0 limit 1"))


def is_without_gpus(ledger: Ledger, scope: Scope) -> bool:
    """Whether GPU hosts are asked for, and every host is known to have had no GPU throughout the period."""
    (row,) = scope.rows(
        ledger,
        f"""
        select bool_and(gpus is not distinct from 0) as is_so from host_spans
        where {IN_FLEET} and {GPU_ONLY} and is_in_fleet and valid_from < {UNTIL} and valid_to > {SINCE}
        """,
    )
    return bool(row["is_so"])


def simulated_clusters(ledger: Ledger) -> list[str]:
    return [name for name in (ledger.meta("simulated_clusters") or "").split(",") if name]
