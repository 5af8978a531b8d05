-- What the landed news itself is about.
create or replace temp table due_jobs as
select cluster, job_id from news_attempts union select cluster, job_id from news_steps;

create or replace temp table due_hosts as
select cluster, host from news_events union select cluster, host from news_kernel_lines;

create or replace temp table due_buckets as
select distinct bucket_at from news_metric_rollups;
