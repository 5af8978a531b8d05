-- Those, and the jobs struck by an Xid that other users' jobs have now cast doubt on, or cleared.
with struck as (
    select attempt_id from xid_strikes semi join changed_suspect_gpus using (cluster, host, gpu, started_at)
)

select cluster, job_id, min(since) as since
from (
    from jobs_near_changes_window
    union all
    select cluster, job_id, coalesce(job_submitted_at, distant_past()) from stored_jobs semi join struck using (attempt_id)
) as windows (cluster, job_id, since)
group by all
