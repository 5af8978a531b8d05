-- One row per placement that a drain of its host had to reckon with.
-- window: drain_placements
-- time: ended_at
-- reads placements: by host; since ended_at
select
    placement.cluster, placement.host, attempt_id, job_id, pod, "user", gpus, submitted_at, started_at, ended_at,
    time_limit_seconds
from placements as placement
semi join drain_requests as request
    on request.cluster = placement.cluster and request.host = placement.host
    and placement.started_at <= coalesce(request.returned_at, distant_future())
    and coalesce(placement.ended_at, distant_future()) > request.requested_at
