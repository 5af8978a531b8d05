-- One row per host of each distinct host list. Millions of attempts share far fewer lists.
with spelt as (
    select hash(cluster, hosts) as hosts_key, len(hosts) as host_count, cluster, unnest(hosts) as raw_host
    from (select distinct cluster, hosts from attempt_records)
)
select distinct hosts_key, host_count, spelt.cluster as host_cluster, coalesce(known.host, spelt.raw_host) as host
from spelt
left join host_names as known on known.raw_cluster = spelt.cluster and known.raw_host = spelt.raw_host
