-- The hosts whose samples changed. A sample can reach back by one gap, so what lies before that is sealed.
-- One more gap is read, to show which states were under way there.
-- window: metric_samples
with changes as (
    select cluster, host, since as first_at from metric_samples_window
    union all
    -- Another cadence moves the gaps of all time.
    select cluster, host, distant_past() from changed_metric_cadence where not is_added
),

reaches as (
    select changes.cluster, changes.host, first_at, coalesce(max(gap_seconds), 0) + 1 as reach_seconds
    from (select cluster, host, min(first_at) as first_at from changes group by all) as changes
    left join metric_cadence as cadence
        on cadence.cluster = changes.cluster and cadence.host is not distinct from changes.host
    group by all
)

select cluster, host, plus_seconds(first_at, -2 * reach_seconds) as since,
    plus_seconds(first_at, -reach_seconds) as sealed_until
from reaches
