-- The hosts with checks whose events changed, from two whole hours before: a pass there may no longer be the last.
select cluster, host, make_timestamptz((min(hour_of(coalesce(occurred_at, seen_at, distant_past()))) - 2) * 3600000000) as since
from changed_all_events
group by all
having bool_or(kind = 'check') or (cluster, host) in (select cluster, host from stored_kept_checks)
