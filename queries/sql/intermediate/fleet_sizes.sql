-- One row per cluster: how many hosts must fail together to share a cause. In a large fleet a few coincide by chance.
-- key: cluster
select cluster, greatest(4, ceil(count(*) / 1000)) as shared_from from hosts group by cluster
