-- One row per record that could not be read, with the reason.
-- key: cluster
select * from fact_rejects
