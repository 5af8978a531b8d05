-- The part of `coverage` that says when hosts were seen to be in or out of service.
-- key: cluster
from coverage where subject = 'state'
