-- One row per unsuccessful attempt whose every host had a kernel log or metrics when it ended.
select stay.attempt_id
from suspect_stays as stay
left join coverage
    on coverage.cluster = stay.cluster
    and coverage.host = stay.host
    and coverage.subject in ('kernel', 'metrics')
    and stay.ended_at between coverage.started_at and coverage.ended_at
group by stay.attempt_id
having bool_and(coverage.host is not null)
