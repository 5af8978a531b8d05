-- One row per stay of an attempt, or of one of its pods, on a host. An open end is null.
with slurm as (
    select
        cluster, host, attempt_id, job_id, null::varchar as pod, "user", started_at, ended_at,
        gpus / len(hosts) as gpus
    from attempts
    join host_lists using (cluster, hosts)
    where scheduler != 'k8s' and started_at is not null
),

-- The API and kube-state-metrics can both report one pod.
pods as (
    select *
    from all_placements
    where started_at is not null
    qualify row_number() over (
        partition by cluster, host, pod, epoch_us(started_at) // 1000000 order by ended_at desc, source
    ) = 1
),

k8s as (
    select
        pods.cluster, pods.host, attempt.attempt_id, coalesce(pods.job_id, pods.pod) as job_id, pods.pod,
        pods."user", pods.started_at, pods.ended_at, pods.gpus::double as gpus
    from pods
    asof left join (select * from attempts where scheduler = 'k8s') as attempt
        on attempt.cluster = pods.cluster and attempt.job_id = pods.job_id
            and pods.started_at >= attempt.submitted_at
)

select * from slurm
union all
select * from k8s
