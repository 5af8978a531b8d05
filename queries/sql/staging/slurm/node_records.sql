-- One row per node row of Slurm's event table.
-- key: cluster, host
with latest_query as (
    select cluster, max(covered_from) as covered_from from fact_slurm_rosters group by all
),

sequenced as (
    select *, lead(started_at) over (partition by cluster, host order by started_at) as next_started_at
    from slurm_distinct_events
)

select cluster, host, 'slurm' as origin, started_at,
    -- A row whose end was never read cannot be open still if another followed it, or a later query left it out.
    case
        when ended_at is not null then ended_at
        when next_started_at is not null then least(seen_open_at, next_started_at)
        when latest_query.covered_from > seen_open_at then seen_open_at
    end as ended_at,
    state, is_planned, reason, source, line
from sequenced
left join latest_query using (cluster)
