-- One row per host that held work, with its first and its last start.
-- extent: cluster, host
select cluster, host, min(started_at) as first_at, max(started_at) as last_at from placements group by all
