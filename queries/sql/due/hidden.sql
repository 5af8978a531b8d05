-- Retention hides rows that other steps read, so those are derived again, and then hidden again.
insert into due_jobs select distinct cluster, job_id from all_attempts where ended_at < $horizon
