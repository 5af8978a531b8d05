-- What the landed news itself is about.
create or replace temp table due_jobs as
select cluster, job_id from changed_attempts union select cluster, job_id from changed_steps;

create or replace temp table due_hosts as
select cluster, host from changed_events union select cluster, host from changed_kernel_lines;

create or replace temp table due_buckets as
select distinct bucket_at from changed_metric_rollups;
