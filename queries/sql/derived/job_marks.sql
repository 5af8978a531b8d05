-- One fingerprint per row that a job's rows rest on, apart from its landed attempts and steps.
select cluster, job_id, hash(attempt) as mark from restaged_attempts as attempt
union all
select cluster, job_id, hash(step) from restaged_steps as step
union all
select cluster, job_id, hash(stay) from pods as stay
union all
select cluster, job_id, hash(error) from job_errors as error where attempt_id is not null
union all
select cluster, job_id, hash(notice) from job_notices as notice where job_id is not null
union all
select cluster, job_id, hash(override) from all_overrides as override
