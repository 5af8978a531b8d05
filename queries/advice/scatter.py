"""Free GPUs that no whole-host job can use."""

from dataclasses import dataclass

from gpuledger.queries.advice.present import HOSTS, RUNNING
from gpuledger.queries.ledger import Ledger
from gpuledger.queries.scope import Scope

_SCATTER = f"""
-- One row per cluster, pool and size of host. A host with a job of unknown size is in no total.
with in_use as (
    select cluster, host, if(count(gpus) = count(*), sum(gpus), null) as used, true as is_busy
    from {RUNNING}
    group by all
),

room as (
    select cluster, pool, gpus as gpus_per_host,
        if(is_busy and used is null, null, greatest(0, gpus - coalesce(used, 0))) as free
    from {HOSTS}
    left join in_use using (cluster, host)
    where gpus > 0 and are_jobs_known and not is_out and not is_draining
)

select
    cluster, pool, gpus_per_host,
    round(coalesce(sum(free), 0))::int as free_gpus,
    count(*) filter (free = gpus_per_host) as free_hosts,
    free_gpus - free_hosts * gpus_per_host as scattered_gpus,
    scattered_gpus // gpus_per_host as hosts_if_packed,
    count(*) filter (free is null) as unknown_hosts,
    free_hosts = 0 and hosts_if_packed > 0 as blocks_whole_host_jobs
from room
group by cluster, pool, gpus_per_host
order by blocks_whole_host_jobs desc, scattered_gpus desc, cluster, pool, gpus_per_host
"""


@dataclass(frozen=True)
class Scatter:
    cluster: str
    pool: str | None
    gpus_per_host: int
    free_gpus: int
    free_hosts: int
    # Free, on hosts that are partly in use.
    scattered_gpus: int
    # The further hosts that packing the jobs could free, at most.
    hosts_if_packed: int
    unknown_hosts: int
    # A host's worth of GPUs is free, and yet no host is.
    blocks_whole_host_jobs: bool


def scattered_gpus(ledger: Ledger, scope: Scope) -> list[Scatter]:
    """The free GPUs at the end of the scope. A cluster whose jobs are unknown then has no row."""
    return [Scatter(**row) for row in scope.rows(ledger, _SCATTER)]
