-- One row per host and gauge, with the span of its samples.
-- extent: cluster, host, metric
select cluster, host, metric, min(first_at) as first_at, max(last_at) as last_at from fact_metric_rollups group by all
