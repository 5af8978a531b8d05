-- One row per application Xid that follows one GPU across users.
-- On a shared host an Xid can be a neighbour's, so each one speaks for one user: whose job ended nearest.
-- key: cluster, host
with strikes as (
    select cluster, host, gpu, started_at,
        first("user" order by not is_known_to_hold, abs(seconds_before_end), "user") as "user"
    from xid_strikes
    group by all
),

users_struck as (
    select own.cluster, own.host, own.gpu, own.started_at, other.gpu as other_gpu,
        count(distinct other."user") as users
    from strikes as own
    join strikes as other using (cluster, host)
    where abs(seconds_between(own.started_at, other.started_at)) <= 28 * 86400
    group by all
)

-- Three users within 28 days. A busy host collects honest bugs on every GPU,
-- so they must also be more than twice as many as on any other.
select cluster, host, gpu, started_at, count(*) > 1 as has_company
from users_struck
group by all
having max(if(other_gpu = gpu, users, 0)) > greatest(2, 2 * max(if(other_gpu = gpu, 0, users)))
