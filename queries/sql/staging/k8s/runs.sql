-- One row per run of a job's pod: a restarted container begins another. `state` is null unless it ended badly.
with pods as (
    select * from k8s_pod_lives where role = 'job'
),

deleted as (
    select cluster, uid, run, min(occurred_at) as deleted_at from k8s_signs where origin = 'deletion' group by all
),

decided as (
    select
        cluster,
        uid,
        run,
        first(sign order by
            -- How a container exits once it has been told to stop is no news, nor is what befalls it later.
            coalesce(origin = 'exit' and occurred_at >= deleted_at, false)
                or coalesce(origin != 'job' and tier = 1 and seconds_between(deleted_at, occurred_at) > 5, false),
            tier, occurred_at, origin in ('exit', 'event'), origin != 'status', reason, exit_code
        ) as sign,
        first(exit_code order by occurred_at, exit_code) filter (origin = 'exit') as exit_code
    from k8s_signs as sign
    left join deleted using (cluster, uid, run)
    group by cluster, uid, run
),

run_numbers as (
    select cluster, uid, restarts as run from pods
    union
    select cluster, uid, run from decided
),

downs as (
    select cluster, host, started_at, coalesce(ended_at, distant_future()) as until, reason
    from k8s_node_records
    where state = 'down'
),

signed as (
    select pods.*, run, decided.exit_code, sign.state as signed_state, sign.reason as signed_reason, sign.occurred_at
    from run_numbers
    join pods using (cluster, uid)
    left join decided using (cluster, uid, run)
),

-- The taint manager says the same of a lost node as of a taint set by hand; the node tells them apart.
judged as (
    select
        signed.*,
        coalesce(
            downs.started_at >= signed.placed_at
                and signed_state in ('EVICTED', 'CANCELLED', 'VANISHED', 'UNEXPLAINED')
                -- A node that comes back reports its dead containers a moment after it is Ready.
                and seconds_between(downs.until, occurred_at) <= if(signed_state = 'UNEXPLAINED', 60, 0),
            false
        ) as is_lost,
        if(is_lost, 'NODE_FAIL', signed_state) as state,
        if(is_lost, concat_ws('; ', signed_reason, downs.reason), signed_reason) as reason,
        if(is_lost, downs.started_at, occurred_at) as failed_at
    from signed
    asof left join downs
        on downs.cluster = signed.cluster and downs.host = signed.host and signed.occurred_at >= downs.started_at
)

select
    * exclude (is_lost, signed_state, signed_reason, occurred_at, placed_at, ended_at, failed_at),
    coalesce(lag(judged.failed_at) over in_pod, created_at) as submitted_at,
    if(placed_at is null, null, greatest(placed_at, submitted_at)) as started_at,
    if(state is null, null, greatest(judged.failed_at, submitted_at)) as failed_at,
    if(run < restarts, greatest(judged.failed_at, submitted_at), ended_at) as ended_at
from judged
window in_pod as (partition by cluster, uid order by run)
