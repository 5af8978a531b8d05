-- The clusters whose gauges changed, from the first such bucket.
select cluster, min(bucket_at) as since from changed_fact_metric_rollups group by cluster
