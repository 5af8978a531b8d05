-- The jobs that moved marks name, by their printed or their raw id.
insert into due_jobs
(
    select cluster, job_id from moved_marks
    union
    select jobs.cluster, jobs.job_id
    from jobs
    semi join moved_marks as mark on mark.cluster = jobs.cluster and mark.job_id = jobs.raw_id
)
except from due_jobs
