-- One row per repair that `record` stated, and host.
-- key: cluster, host
select cluster, host, started_at as repaired_at, step, note, correction_id
from fact_statements
where action = 'repair' and withdrawn_at is null
