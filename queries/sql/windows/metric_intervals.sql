-- The metrics of hosts that have new samples. Totals go on from where they stood, unless the past changed.
-- window: metric_samples
with changes as (
    select own.cluster, own.host, own.metric, min(since) as since,
        bool_and(has_grown and (since >= last_at) is not false) as goes_on
    from metric_samples_window as own
    left join stored_metric_intervals as total
        on total.cluster = own.cluster and total.host is not distinct from own.host
        and total.metric = own.metric and total.series = own.series
    group by all
)

select cluster, host, metric, if(goes_on, since, distant_past()) as since,
    if(goes_on, distant_future(), distant_past()) as sealed_until
from changes
