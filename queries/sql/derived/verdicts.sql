-- One row per attempt that has a cause: of the candidates, the lowest priority decides.
--
--   10  a person's override            55  an application Xid that follows one GPU
--   20  a fatal incident               58  a lost node, a failed launch, an administrator's cancel
--   25  an earlier one, still logged   60  a time or memory limit
--   30  a host leaving service         65  a user error in the job's output
--   35  a logged prolog failure        68  Xid 94 after a refused peer access
--   40  preemption or eviction         70  an application Xid
--   45  a logged node failure          80  an ambiguous Xid, 85 ambiguous output
--   50  a platform error in its output 90  a plain non-zero exit
-- window: verdicts
-- time: submitted_at
-- retained: attempt_id is null or attempt_id in (select attempt_id from jobs)
with overridden as (
    select
        attempt.attempt_id, 10 as priority, 0 as tiebreak, override.cause, 'override' as rule,
        'high' as confidence,
        override.host as culprit_host, override.author || ' decided: ' || override.note as summary,
        override.decided_at as evidence_at, override.note as evidence
    from placed_overrides as override
    join attempts as attempt using (cluster, job_id, submitted_at)
    qualify row_number() over (partition by attempt.attempt_id order by override.decided_at desc) = 1
),

candidates as (
    select * from overridden where cause is not null
    union all by name select * from verdicts_by_fault
    union all by name select * from verdicts_by_node
    union all by name select * from verdicts_by_report
)

select attempt_id, cause, rule, confidence, culprit_host, incident_id, summary, evidence_at, evidence,
    candidates.source, candidates.line, cluster, job_id, submitted_at
from candidates
join (select attempt_id, cluster, job_id, submitted_at from attempts) using (attempt_id)
qualify row_number() over (partition by attempt_id order by priority, tiebreak, culprit_host, cause, line, incident_id,
    evidence_at, evidence, summary, confidence, source) = 1
