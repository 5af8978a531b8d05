-- One row per attempt that a failure of a host ended.
with blamed as (
    select attempt_id, cluster, verdict.culprit_host as host, started_at, evidence_at, verdict.rule
    from verdicts as verdict
    join jobs using (attempt_id)
    where verdict.rule in ('fatal_incident', 'ongoing_incident', 'host_outage', 'node_lost', 'prolog_failure')
)

select blamed.attempt_id, failure.failure_id
from blamed
asof join failures as failure
    on failure.cluster = blamed.cluster and failure.host = blamed.host
        and blamed.evidence_at >= failure.started_at
where failure.started_at >= blamed.started_at
    or blamed.rule = 'ongoing_incident'
    or failure.failure_id in (
        select failure_id
        from failure_outages
        join outages using (outage_id)
        where outages.started_at between blamed.started_at and blamed.evidence_at
    )
