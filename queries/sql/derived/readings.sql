-- One row per source: how its latest reading went.
select * from fact_readings
