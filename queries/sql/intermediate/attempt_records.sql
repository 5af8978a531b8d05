-- One row per record of an attempt.
-- inline: a copy of them all costs more than working out the few columns that each reader takes
-- reads all_attempts: by job_id; since submitted_at
from all_attempts
