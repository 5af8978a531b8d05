-- One row per version that bore a new time, with a time that later versions cannot precede.
-- A deletion or an uncordon leaves no time in its object, but versions are ordered across the cluster.
select
    cluster,
    version,
    -- Few neighbours, so that one wrong clock does not reach far.
    max(max(stamped_at)) over (partition by cluster order by version rows 5 preceding) as reached_at
from fact_k8s_ticks
group by cluster, version
