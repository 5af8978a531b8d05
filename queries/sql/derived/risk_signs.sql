-- One row per sign that the risk model may learn from, dated by when it became known.
-- models/risk/history.py lists the signs. Failures are added when read, since what is shared depends on the date.
-- key: cluster, host
-- retained: occurred_at >= horizon()
with signs as (
    select cluster, host, 'repair' as sign, ended_at as occurred_at, 1 as weight, gpu_uuid
    from outages
    join failure_outages using (outage_id, cluster, host)
    join (select failure_id, shared_event_id, gpu_uuid from failures) using (failure_id)
    where ended_at is not null and shared_event_id is null

    union all by name

    -- A noisy host warns every hour; that is one sign in six hours.
    select cluster, host, if(family = 'check', 'failed_check', 'warning') as sign, occurred_at, 1 as weight, gpu_uuid,
        meaning as reason
    from (
        select cluster, host, family, occurred_at, gpu_uuid, meaning from warnings
        union all
        select cluster, host, if(check_name is null, 'slow', 'check'), unnest(seen_ats), gpu_uuid, 'A GPU was slower than its peers'
        from slow_gpus
    )
    qualify row_number() over (
        partition by cluster, host, sign, epoch_us(occurred_at) // 21600000000 order by occurred_at, family, gpu_uuid, meaning
    ) = 1

    union all by name

    -- Attempts that the platform failed and that no failure of a host explains. Their hosts share
    -- the suspicion. A verdict that needs later jobs or a person's hindsight is left out.
    select cluster, host, 'job_failure' as sign, ended_at as occurred_at, weight
    from blamed_hosts
    anti join failure_attempts using (attempt_id)
    where rule in ('node_lost', 'job_output', 'launch_failure', 'disruption') and ended_at is not null
        -- A shared file system or service is no host's fault.
        and (cause != 'scheduler' or is_culprit)
)

select * from signs
