-- The hosts whose samples changed. A sample can reach back by one gap, so what lies before that is sealed.
-- One more gap is read, to show which states were under way there.
-- Samples that come after all of a host's others change nothing before them.
-- window: metric_samples
-- reads stored_metric_states: by host; since last_at
with changes as (
    select cluster, host, since as first_at, has_grown from metric_samples_window
    union all
    select cluster, host, null, false from stored_metric_states
    union all
    -- Another cadence moves the gaps of all time.
    select cluster, host, distant_past(), false from changed_metric_cadence where not is_added
),

reaches as (
    select changes.cluster, changes.host, first_at, is_appended, coalesce(max(gap_seconds), 0) + 1 as reach_seconds
    from (
        select cluster, host, min(first_at) as first_at, bool_and(has_grown) as is_appended from changes group by all
    ) as changes
    left join metric_cadence as cadence
        on cadence.cluster = changes.cluster and cadence.host is not distinct from changes.host
    group by all
)

select cluster, host, if(is_appended, first_at, plus_seconds(first_at, -reach_seconds)) as sealed_until,
    plus_seconds(sealed_until, -reach_seconds) as since, if(is_appended, sealed_until, since) as read_from
from reaches
