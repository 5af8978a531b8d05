-- The series whose samples changed, from the first such sample. A run that grew has changed only from its old end.
select cluster, host, metric, series, min(since) as since, bool_and(has_grown) as has_grown
from (
    select
        cluster, host, metric, series_key(gpu_uuid, gpu, pci, metric, scraper, detail) as series,
        if(min(is_added) != max(is_added) and min(source) = max(source), min(last_at), first_at) as since,
        (max(last_at) filter (not is_added) >= max(last_at) filter (is_added)) is not true and bool_or(is_added) as has_grown
    from changed_fact_metric_runs
    group by cluster, host, gpu_uuid, gpu, pci, metric, scraper, detail, value, first_at, step_seconds
)
group by all
