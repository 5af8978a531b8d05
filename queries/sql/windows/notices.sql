-- The jobs that changed notices name, by their printed or their raw id.
select cluster, job_id, min(occurred_at) as since
from changed_job_notices
where job_id is not null and occurred_at is not null
group by all
