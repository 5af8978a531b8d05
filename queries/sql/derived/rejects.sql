-- One row per record that could not be read, with the reason.
select * from fact_rejects
