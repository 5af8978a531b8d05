-- The clusters whose failures changed, from the start of the burst that the first change can touch.
with changes as (
    select cluster, min(since) as since
    from (
        select cluster, started_at as since from changed_failure_starts
        union all select cluster, started_at from changed_watched_failures
        union all select cluster, distant_past() from changed_fleet_sizes
    )
    group by cluster
)

select changes.cluster, least(since, min(burst_started_at)) as since
from changes
left join stored_failures as failure on failure.cluster = changes.cluster and started_at >= plus_seconds(since, -120)
group by changes.cluster, changes.since
