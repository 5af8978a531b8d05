-- One row per source: how its latest reading went.
-- key: cluster
select * from fact_readings
