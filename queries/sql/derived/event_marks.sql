-- One fingerprint per row that a host's events rest on, apart from its landed events and kernel lines.
select cluster, host, hash(event, count(*)) as mark from restaged_events as event group by cluster, host, event
union all
select cluster, host, hash(cluster, host, model) from hosts where model is not null
