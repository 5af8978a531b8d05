-- One row per host of each distinct host list. Millions of attempts share far fewer lists.
with spelt as (
    select cluster, hosts, unnest(hosts) as raw_host
    from (select distinct cluster, hosts from all_attempts)
)
select distinct spelt.cluster, spelt.hosts, coalesce(known.host, spelt.raw_host) as host
from spelt
left join host_names as known on known.raw_cluster = spelt.cluster and known.raw_host = spelt.raw_host
